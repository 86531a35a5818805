package record

import "errors"

var errMalformed = errors.New("a record in it is malformed")

// Decoder reads the records of one batch after another without allocating. The zero value holds no
// records. It is not safe for concurrent use, except as Borrow allows.
type Decoder struct {
	rest []byte
	left int32
	err  error

	baseOffset, lastOffset int64
	previous               int64 // offset of the record before
	baseTime               int64
	appendTime             bool // every record takes baseTime
	legacy                 bool
	before                 int // len(rest) before the last Next

	room  *[]byte // from a pool, to inflate into
	grown int     // the size of the buffer allocated for a batch that did not fit room
}

// Reset starts on b, whose checksum the caller has verified.
func (d *Decoder) Reset(b Batch) { d.ResetWithin(b, MaxSize) }

// ResetWithin is Reset with a limit on the memory for decompressing, which is SmallRoom, UsualRoom or
// MaxSize. If b needs more, it reports false, and the decoder has no records.
func (d *Decoder) ResetWithin(b Batch, most int) bool {
	d.grown = 0
	d.lastOffset = b.LastOffset()
	d.legacy = b.Magic() < 2
	d.err = nil
	d.appendTime = b.Magic() > 0 && b.attributes()&flagLogAppendTime != 0
	if d.appendTime {
		d.baseTime = b.MaxTimestamp()
	}
	var err error
	if d.legacy {
		err = d.resetLegacy(b, most)
	} else {
		err = d.resetV2(b, most)
	}
	if errors.Is(err, errNoRoom) {
		d.Stop()
		return false
	}
	if err != nil {
		d.fail(err)
	}
	return true
}

func (d *Decoder) resetV2(b Batch, most int) (err error) {
	d.rest = b[HeaderSize:]
	d.left = b.Count()
	d.baseOffset = StoredOffset(b)
	d.previous = d.baseOffset - 1
	if !d.appendTime {
		d.baseTime = int64(be.Uint64(b[atBaseTime:]))
	}
	if b.Codec() != None && len(d.rest) > 0 {
		d.rest, err = d.inflate(b, d.rest, most)
	}
	return err
}

// Stop drops the rest of the batch, and any error.
func (d *Decoder) Stop() {
	d.rest = nil
	d.left = 0
	d.err = nil
}

// Err says why Next returned false, or is nil at the end of a sound batch.
func (d *Decoder) Err() error { return d.err }

// Next decodes the next record into r, whose slices are valid until Reset.
func (d *Decoder) Next(r *Record) bool {
	if d.left <= 0 {
		if d.left < 0 || len(d.rest) > 0 {
			return d.fail(errors.New("its record count is wrong"))
		}
		return false
	}
	d.before = len(d.rest)
	if d.legacy {
		return d.nextLegacy(r)
	}
	return d.nextShort(r) || d.nextAny(r)
}

// PassOver is a faster Next for a record that is not wanted, and that has been decoded before without an error.
// It may use r for scratch.
func (d *Decoder) PassOver(r *Record) {
	if d.legacy {
		d.Next(r)
		return
	}
	length, i := varint(d.rest, 0)
	d.rest = d.rest[i+int(length):]
	d.left--
}

func (d *Decoder) nextAny(r *Record) bool {
	length, i := varint(d.rest, 0)
	if i < 0 || length < 1 || length > int64(len(d.rest)-i) {
		return d.fail(errMalformed)
	}
	body := d.rest[i : i+int(length)]
	d.rest = d.rest[i+int(length):]
	d.left--

	timeDelta, i := varint(body, 1)
	offsetDelta, i := varint(body, i)
	length, i = varint(body, i)
	r.Key, i = field(body, i, length)
	length, i = varint(body, i)
	r.Value, i = field(body, i, length)
	headers, i := varint(body, i)
	r.Headers = r.Headers[:0]
	if headers != 0 {
		i = decodeHeaders(r, body, i, headers)
	}
	r.Offset = d.baseOffset + offsetDelta
	if i != len(body) || r.Offset <= d.previous || r.Offset > d.lastOffset {
		return d.fail(errMalformed)
	}
	d.previous = r.Offset
	r.Timestamp, r.Stamped = d.baseTime, true
	if !d.appendTime {
		r.Timestamp += timeDelta
	}
	return true
}

func (d *Decoder) fail(err error) bool {
	d.rest = nil
	d.left = 0
	d.err = err
	return false
}

// MaxHeaders bounds the headers of one record. A decoded header takes 24 times
// the two bytes that an empty one is stored in.
const MaxHeaders = 1 << 16

func decodeHeaders(r *Record, body []byte, i int, count int64) int {
	if count < 0 || count > MaxHeaders {
		return -1
	}
	for range count {
		var h Header
		var length int64
		length, i = varint(body, i)
		h.Key, i = field(body, i, length)
		length, i = varint(body, i)
		h.Value, i = field(body, i, length)
		if i < 0 || h.Key == nil {
			return -1
		}
		r.Headers = append(r.Headers, h)
	}
	return i
}

// varint and field read at b[i] and return the index after what they read. An
// index of -1 means failure and stays -1, so that callers check it once.
func varint(b []byte, i int) (int64, int) {
	var u uint64
	for shift := uint(0); uint(i) < uint(len(b)) && shift < 64; shift += 7 {
		c := b[i]
		i++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), i
		}
	}
	return 0, -1
}

func field(b []byte, i int, length int64) ([]byte, int) {
	if length == -1 {
		return nil, i
	}
	if i < 0 || uint64(length) > uint64(len(b)-i) {
		return nil, -1
	}
	end := i + int(length)
	return b[i:end:end], end
}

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
		d.rest = d.rest[len(d.rest)-to.bytesLeft:]
		d.left = to.left
		d.previous = to.previous
	}
}
