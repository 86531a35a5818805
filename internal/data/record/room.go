package record

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"topicfs/internal/sys/pool"
)

// These are the sizes of the pooled buffers that a decoder inflates into. It tries the smaller first.
const (
	SmallRoom = 256 << 10
	UsualRoom = 2 << 20
)

var (
	// usualRoomTurns limits how many decoders try a UsualRoom buffer at once, so that many readers of one
	// huge batch do not each take one only to find it too small.
	usualRoomTurns = make(chan struct{}, runtime.NumCPU())
	// growMu lets one batch at a time inflate past UsualRoom, since each can take MaxSize and a zstd
	// window besides.
	growMu sync.Mutex
)

func (d *Decoder) inflate(b Batch, compressed []byte, most int) ([]byte, error) {
	if d.room == nil {
		d.takeRoom(SmallRoom)
	}
	plain, err := b.Codec().inflate(*d.room, compressed, b.Magic(), false)
	if errors.Is(err, errNoRoom) && cap(*d.room) < UsualRoom && most >= UsualRoom {
		usualRoomTurns <- struct{}{}
		d.takeRoom(UsualRoom)
		plain, err = b.Codec().inflate(*d.room, compressed, b.Magic(), false)
		if errors.Is(err, errNoRoom) {
			d.takeRoom(SmallRoom)
		}
		<-usualRoomTurns
	}
	if errors.Is(err, errNoRoom) && most > UsualRoom {
		growMu.Lock()
		defer growMu.Unlock()
		plain, err = b.Codec().inflate(*d.room, compressed, b.Magic(), true)
		d.grown = cap(plain)
	} else if len(plain) > most {
		err = errNoRoom
	}
	if err != nil && !errors.Is(err, ErrInflated) && !errors.Is(err, errNoRoom) {
		err = fmt.Errorf("it cannot be decompressed as %v: %s", b.Codec(), err.Error()) // The cause is not wrapped, or an io.EOF would pass for the end of the log.
	}
	return plain, err
}

func (d *Decoder) takeRoom(size int) {
	d.returnRoom()
	d.room = pool.GetBuffer(size)
}

func (d *Decoder) returnRoom() {
	if d.room != nil {
		pool.PutBuffer(d.room)
	}
	d.room, d.grown = nil, 0
}

// Release gives back the decoder's memory. The records that it has returned are no longer valid.
func (d *Decoder) Release() {
	d.Stop()
	d.returnRoom()
}

// Held returns how much memory Release would give back.
func (d *Decoder) Held() int {
	if d.room == nil {
		return 0
	}
	return cap(*d.room) + d.grown
}

// Borrow makes d continue from where owner is, reading owner's memory. Any number of decoders may do so at
// once, as long as owner itself is not used or released.
func (d *Decoder) Borrow(owner *Decoder) {
	room := d.room
	*d = *owner
	d.room, d.grown = room, 0
}
