package wire

import "strings"

// derivedForm is the form of a derived id, with an x for any lower-case hex digit. It is a UUID of version 8.
// The other fixed digits tell it from those that a user's code may make. tailpost.derived_id makes such ids.
const derivedForm = "xxxxxxxx-xxxx-8d1d-axxx-xxxxxxxxxxxx"

// IsDerivedID reports whether an event's id was derived from the event that caused it. A handler that runs again
// gives its event the same id, though perhaps another payload. So the id alone says that it is a duplicate.
func IsDerivedID(id string) bool {
	if len(id) != len(derivedForm) || id[14:20] != derivedForm[14:20] {
		return false
	}
	for i := range len(derivedForm) {
		allowed := derivedForm[i : i+1]
		if allowed == "x" {
			allowed = "0123456789abcdef"
		}
		if strings.IndexByte(allowed, id[i]) < 0 {
			return false
		}
	}
	return true
}
