package record

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
)

// A decoder inflates into the smaller of these that will do, and reuses it.
const (
	SmallRoom = 256 << 10
	UsualRoom = 2 << 20
)

var (
	rooms = map[int]*sync.Pool{
		SmallRoom: {New: func() any { return new(make([]byte, 0, SmallRoom)) }},
		UsualRoom: {New: func() any { return new(make([]byte, 0, UsualRoom)) }},
	}
	// trying keeps a crowd that meets one huge batch from each taking UsualRoom to find that out.
	trying = make(chan struct{}, runtime.NumCPU())
	// growing lets one batch at a time inflate past UsualRoom, since each can take
	// MaxSize and a zstd window besides.
	growing sync.Mutex
)

func (d *Decoder) inflate(b Batch, compressed []byte, most int) ([]byte, error) {
	if d.room == nil {
		d.takeRoom(SmallRoom)
	}
	plain, err := b.Codec().inflate(*d.room, compressed, b.Magic(), false)
	if errors.Is(err, errNoRoom) && cap(*d.room) < UsualRoom && most >= UsualRoom {
		trying <- struct{}{}
		d.takeRoom(UsualRoom)
		if plain, err = b.Codec().inflate(*d.room, compressed, b.Magic(), false); errors.Is(err, errNoRoom) {
			d.takeRoom(SmallRoom)
		}
		<-trying
	}
	if errors.Is(err, errNoRoom) && most > UsualRoom {
		growing.Lock()
		defer growing.Unlock()
		plain, err = b.Codec().inflate(*d.room, compressed, b.Magic(), true)
		d.grown = cap(plain)
	} else if len(plain) > most {
		err = errNoRoom
	}
	if err != nil && !errors.Is(err, ErrInflated) && !errors.Is(err, errNoRoom) {
		err = fmt.Errorf("it cannot be decompressed as %v: %s", b.Codec(), err.Error()) // not wrapped: an io.EOF here is no end of the log
	}
	return plain, err
}

func (d *Decoder) takeRoom(size int) {
	d.returnRoom()
	d.room = rooms[size].Get().(*[]byte)
}

func (d *Decoder) returnRoom() {
	if d.room != nil {
		rooms[cap(*d.room)].Put(d.room)
	}
	d.room, d.grown = nil, 0
}

// Release gives back the decoder's memory, which ends the life of its records.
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

// Borrow reads on from where owner is, in owner's memory. Any number of decoders
// may do so at once, as long as owner is left alone.
func (d *Decoder) Borrow(owner *Decoder) {
	room := d.room
	*d = *owner
	d.room, d.grown = room, 0
}
