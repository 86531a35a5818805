package device

// HasSlowRequest reports whether a request that was running at the last call is still running. One
// that is parked does not count, since it may wait for ever with nothing amiss.
func (c *Conn) HasSlowRequest() bool {
	// Whoever holds this lock keeps all new requests from being read.
	found := !c.draining.TryLock()
	if !found {
		c.draining.Unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.requests {
		found = found || r.seenRunning && !r.parked
		r.seenRunning = !r.parked
	}
	return found
}
