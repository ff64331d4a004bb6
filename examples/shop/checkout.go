package shop

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tailpost/tailpost/receipt"
)

// checkoutPatience is how long a customer is kept waiting for the bank.
const checkoutPatience = 20 * time.Second

// A Checkout takes an order, and answers whether it was paid.
type Checkout struct {
	DB       *pgxpool.Pool
	Receipts *receipt.Client
}

// A Confirmation is the answer to an order. Its Status is "paid", "declined" or, if that is not known yet, "placed".
type Confirmation struct {
	Order
	Status string `json:"status"`
}

func (c Checkout) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var order Order
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<10)).Decode(&order)
	if err != nil || order.Customer == "" || order.Cents <= 0 {
		http.Error(w, `send an order like {"customer": "ada", "cents": 1200}`, http.StatusBadRequest)
		return
	}
	err = pgx.BeginFunc(r.Context(), c.DB, func(tx pgx.Tx) error {
		order, err = Place(r.Context(), tx, order.Customer, order.Cents)
		return err
	})
	if err != nil {
		slog.Error("place an order", "error", err)
		http.Error(w, "the order was not confirmed", http.StatusInternalServerError)
		return
	}

	// The order stands from here on, whether or not the client hears of it.
	code := http.StatusCreated
	status, err := c.awaitPayment(r.Context(), order.ID)
	if err != nil {
		slog.Warn("the order's payment is not known yet", "error", err)
		code = http.StatusAccepted
		status = "placed"
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	if err := json.NewEncoder(w).Encode(Confirmation{Order: order, Status: status}); err != nil {
		slog.Warn("the customer did not get the confirmation", "error", err)
	}
}

// awaitPayment waits until the payments service has applied the order's event, which has the order's id.
func (c Checkout) awaitPayment(ctx context.Context, orderID string) (status string, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkoutPatience)
	defer cancel()
	if err := c.Receipts.Wait(ctx, orderID, "payments"); err != nil {
		return "", err
	}
	const query = `SELECT CASE WHEN accepted THEN 'paid' ELSE 'declined' END FROM payments WHERE order_id = $1`
	err = c.DB.QueryRow(ctx, query, orderID).Scan(&status)
	return status, err
}
