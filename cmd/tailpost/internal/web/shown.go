package web

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"

	"github.com/tailpost/tailpost/internal/ops/action"
)

// A confirmation's form carries a digest of each letter or event that it asks about. So whichever relay gets the
// answer can keep to those, and none has to remember a question.
const (
	digestSize = 8
	// maxShown keeps a form under the 10 MB that net/http reads.
	maxShown = 500_000
)

type digest [digestSize]byte

func digestOf(member action.Member) digest {
	sum := sha256.Sum256([]byte(member.Name()))
	return digest(sum[:digestSize])
}

// shown is the set to which an action is limited.
type shown struct {
	// all is set while the question has yet to be asked.
	all     bool
	digests map[digest]bool
}

func (s shown) allows(member action.Member) bool { return s.all || s.digests[digestOf(member)] }

// formatShown returns the value of a form's hidden field.
func formatShown[T action.Member](members []T) string {
	packed := make([]byte, 0, digestSize*len(members))
	for _, member := range members {
		d := digestOf(member)
		packed = append(packed, d[:]...)
	}
	return base64.RawURLEncoding.EncodeToString(packed)
}

const errDamagedForm = mistake("The form arrived damaged, so nothing was done. Go back, and try again.")

// parseShown reads a posted form. One that names nothing allows nothing.
func parseShown(r *http.Request) (shown, error) {
	if err := r.ParseForm(); err != nil {
		return shown{}, errDamagedForm
	}
	packed, err := base64.RawURLEncoding.DecodeString(r.PostForm.Get("shown"))
	if err != nil || len(packed)%digestSize != 0 {
		return shown{}, errDamagedForm
	}
	s := shown{digests: map[digest]bool{}}
	for d := range slices.Chunk(packed, digestSize) {
		s.digests[digest(d)] = true
	}
	return s, nil
}
