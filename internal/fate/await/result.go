package await

// A Result is the JSON of `tailpost wait`.
type Result struct {
	Done bool `json:"done"`
	// Reason says why it is not done. The next four fields say more.
	Reason  string `json:"reason,omitzero"`
	EventID string `json:"event_id,omitzero"`
	Stream  string `json:"stream,omitzero"`
	Group   string `json:"group,omitzero"`
	Detail  string `json:"detail,omitzero"`
	// Caused counts the further events that were waited for, and Delayed those that were not because they are not due.
	Caused  int `json:"caused,omitzero"`
	Delayed int `json:"delayed,omitzero"`
}
