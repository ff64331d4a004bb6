package inbox

import "github.com/tailpost/tailpost/internal/handler"

// These have moved to package handler.
var (
	OpenSQL      = handler.OpenSQL
	Transactions = handler.MaxTransactions
)
