package view

// MemoryUsed returns how much memory the reader keeps between its calls.
func (r *Reader) MemoryUsed() int { return r.parts.Rest() }

// MemoryUsed returns how much memory the stream keeps for batches between its calls.
func (s *Stream) MemoryUsed() int { return s.reader.walker.MemoryUsed() }
