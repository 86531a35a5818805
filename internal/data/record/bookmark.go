package record

// Bookmark is a place between the records of a batch. It refers to no memory, so
// it holds for any decoder of the same batch.
type Bookmark struct {
	bytesLeft int
	left      int32
	previous  int64
}

// Bookmark returns the place of the record that Next would give.
func (d *Decoder) Bookmark() Bookmark { return Bookmark{len(d.rest), d.left, d.previous} }

// BookmarkBefore returns the place of the record that Next has just given.
func (d *Decoder) BookmarkBefore() Bookmark { return Bookmark{d.before, d.left + 1, d.previous - 1} }

// AtEnd reports whether the batch has nothing after the bookmark.
func (b Bookmark) AtEnd() bool { return b.bytesLeft == 0 && b.left == 0 }

// Skip moves forward to a bookmark. It keeps any error that Reset has met.
func (d *Decoder) Skip(to Bookmark) {
	if d.err == nil {
		d.rest, d.left, d.previous = d.rest[len(d.rest)-to.bytesLeft:], to.left, to.previous
	}
}
