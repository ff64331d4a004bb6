package fleet

import (
	"context"
	"sync"
)

// sourceClaims keeps two databases from being relayed under one source id, which would undo each other's work in Redis.
type sourceClaims struct {
	mu sync.Mutex
	// byMember has the id under which each member's relay runs.
	byMember map[*member]string
}

// claim fails if another member's database has the id.
func (c *sourceClaims) claim(ctx context.Context, m *member, source string) error {
	holder := c.tryToClaim(m, source)
	if holder == nil {
		return nil
	}
	// `source renew` may have given the holder another id since it began.
	current, err := holder.identify(ctx)
	if err == nil && current != source {
		c.move(holder, current)
		holder = c.tryToClaim(m, source)
	}
	if holder != nil {
		return sameSourceError(holder.Name)
	}
	return nil
}

// tryToClaim returns nil if the id was free, and otherwise the member that has it.
func (c *sourceClaims) tryToClaim(m *member, source string) (holder *member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for other, claimed := range c.byMember {
		if claimed == source {
			return other
		}
	}
	if c.byMember == nil {
		c.byMember = map[*member]string{}
	}
	c.byMember[m] = source
	return nil
}

// move changes a member's claim, unless it has released it meanwhile.
func (c *sourceClaims) move(m *member, source string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, hasClaim := c.byMember[m]; hasClaim {
		c.byMember[m] = source
	}
}

func (c *sourceClaims) release(m *member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byMember, m)
}
