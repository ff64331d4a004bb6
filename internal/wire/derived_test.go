package wire

import "testing"

func TestOnlyMarkedUUIDsAreDerived(t *testing.T) {
	for id, want := range map[string]bool{
		"019b6c1e-52f0-8d1d-a3c4-0123456789ab":  true,
		"019b6c1e-52f0-7d1d-a3c4-0123456789ab":  false, // version 7
		"019b6c1e-52f0-8123-a3c4-0123456789ab":  false, // someone else's version 8
		"019B6C1E-52f0-8d1d-a3c4-0123456789ab":  false,
		"019b6c1e-52f0-8d1d-a3c4-0123456789abc": false,
		"order-17-52f0-8d1d-a3c4-0123456789ab":  false,
		"":                                      false,
	} {
		if got := IsDerivedID(id); got != want {
			t.Errorf("IsDerivedID(%q) = %v, want %v", id, got, want)
		}
	}
}
