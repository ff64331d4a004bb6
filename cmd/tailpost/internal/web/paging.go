package web

import (
	"strconv"
)

const (
	pageSize = 50
	maxPages = 10_000
)

// A part is one page of a longer list.
type part[T any] struct {
	Items []T
	// Previous and Next are page numbers, or 0 if there is no such page.
	Previous, Next int
}

// pageNumber counts from 1.
func (v visit) pageNumber() int {
	number, _ := strconv.Atoi(v.query.Get("page"))
	return min(max(number, 1), maxPages)
}

// itemsNeeded is how many items reach to the end of the page, and show whether there is a next one.
func (v visit) itemsNeeded() int { return v.pageNumber()*pageSize + 1 }

// partOf returns the numbered page or, if the list has become too short for that, its last.
func partOf[T any](all []T, number int) part[T] {
	lastNumber := max((len(all)+pageSize-1)/pageSize, 1)
	number = min(number, lastNumber)
	start := (number - 1) * pageSize
	end := min(start+pageSize, len(all))

	p := part[T]{Items: all[start:end], Previous: number - 1}
	if number < lastNumber {
		p.Next = number + 1
	}
	return p
}
