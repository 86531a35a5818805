// Package lru keeps things in the order in which they were last used. Unlike container/list it never
// allocates, because each thing contains its own link. That matters where every read reorders a list.
package lru

// Link is a thing's place in a List. The zero value is in no list. It must not be copied while it is in one.
type Link[T any] struct {
	prev, next *Link[T]
	thing      T
}

// List runs from the least recently used thing to the most recently used. The zero value is empty. It must
// not be copied, and is not safe for concurrent use.
type List[T any] struct {
	root Link[T] // closes the ring: next is the oldest, and prev the newest
}

// Push adds thing as the most recently used. Its link must be in no list.
func (l *List[T]) Push(link *Link[T], thing T) {
	if l.root.next == nil {
		l.root.prev, l.root.next = &l.root, &l.root
	}
	*link = Link[T]{prev: l.root.prev, next: &l.root, thing: thing}
	link.prev.next = link
	link.next.prev = link
}

// IsEmpty reports whether the list has nothing in it.
func (l *List[T]) IsEmpty() bool { return l.root.next == nil || l.root.next == &l.root }

// Oldest returns the least recently used thing. The list must not be empty.
func (l *List[T]) Oldest() T { return l.root.next.thing }

// IsListed reports whether the link is in a list.
func (link *Link[T]) IsListed() bool { return link.next != nil }

// Remove takes the link out of its list, if it is in one.
func (link *Link[T]) Remove() {
	if link.IsListed() {
		link.prev.next = link.next
		link.next.prev = link.prev
		*link = Link[T]{}
	}
}
