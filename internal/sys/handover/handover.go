// Package handover is the state that one worker leaves for the next, so that open files live through
// a crash or a reload. It says what a store of such state can do, and how a value is encoded. The daemon's
// store is in shared memory. A process that has no successor uses [Nowhere].
//
// Values are CBOR. Every field of a saved struct has a tag that names it. So a later release can add
// a field, which reads as zero from an earlier one, or drop a field, which is then ignored. A name must
// never be given another meaning. [Numbers] writes the same encoding faster, for what is saved at each request.
package handover

// Store is a map from keys to bytes that outlives the process. It is safe for concurrent use.
type Store interface {
	// Apply makes the changes together: the next process finds all of them, or none.
	Apply(changes ...Change)
	// Get returns a copy of a key's bytes, or nil.
	Get(key Key) []byte
	// Keys returns the keys of one kind, in order of ID.
	Keys(kind Kind) []Key

	// Resuming reports whether an earlier process's open files are yet to be restored.
	Resuming() bool
	// WhenResumed has Resumed run f. It reports false, and does nothing, if that moment has passed.
	WhenResumed(f func()) bool
	// Resumed says that the open files have been restored.
	Resumed()
}

// Action is what a change does. The numbers are part of the daemon's shared memory.
type Action uint8

// The actions.
const (
	Nothing Action = iota
	Replace
	Extend
	Remove
)

// Change is one step of Store.Apply. The zero value changes nothing.
type Change struct {
	Action Action
	Key    Key
	Bytes  []byte
}

// Put gives a key a value.
func Put(key Key, value any) Change { return PutBytes(key, Encode(value)) }

// Append adds a value to the list that a key has, which is empty at first. LoadList reads it.
func Append(key Key, value any) Change { return AppendBytes(key, Encode(value)) }

// PutBytes gives a key bytes that need no encoding.
func PutBytes(key Key, bytes []byte) Change { return Change{Replace, key, bytes} }

// AppendBytes adds to the end of a key's bytes.
func AppendBytes(key Key, bytes []byte) Change { return Change{Extend, key, bytes} }

// Delete removes a key, if it is there.
func Delete(key Key) Change { return Change{Action: Remove, Key: key} }

// Nowhere is the store of a process that has no successor. It keeps nothing.
type Nowhere struct{}

func (Nowhere) Apply(...Change)         {}
func (Nowhere) Get(Key) []byte          { return nil }
func (Nowhere) Keys(Kind) []Key         { return nil }
func (Nowhere) Resuming() bool          { return false }
func (Nowhere) WhenResumed(func()) bool { return false }
func (Nowhere) Resumed()                {}
