package txn

import (
	"errors"
	"maps"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// holder is whoever has a name for its transactions, which Kafka calls the transactional id. It has one
// producer id and epoch at a time, and a request with any other is refused. Coordinator.mu guards it.
type holder struct {
	holderState
	// current is its transaction that is open or ending, or nil.
	current *transaction
}

// Claim is who a Kafka client says that it is.
type Claim struct {
	Name     string
	Producer record.Producer
}

// nextState returns what a holder becomes when it comes to a state. With bumps it gets the next epoch, or a
// new producer id if the epochs have run out.
func (c *Coordinator) nextState(h *holder, state State, bumps bool) holderState {
	next := h.holderState
	next.State = state
	next.Since = c.clock.Now().UTC()
	if !bumps {
		return next
	}
	next.Previous = new(h.Producer)
	next.Producer.Epoch++
	if next.Producer.Epoch == math.MaxInt16 { // The last epoch is kept for the markers.
		next.Producer = c.newProducer()
	}
	return next
}

func (h *holder) wasJust(producer record.Producer) bool {
	return h.Previous != nil && *h.Previous == producer
}

func (h *holder) isEnding() bool { return h.current != nil && h.current.checkOpen() != nil }

// Init gives a name to a client, and returns the client's producer id and epoch. It aborts any open transaction
// of that name, and fences the earlier holder. A client that only wants the next epoch passes what it has as
// current. A new one passes nil.
func (c *Coordinator) Init(name string, timeout time.Duration, current *record.Producer) (record.Producer, error) {
	if name == "" || len(name) > MaxName || !utf8.ValidString(name) {
		return record.Producer{}, fault.Of(ErrBadName, "a transactional id is 1 to %d bytes of UTF-8", MaxName)
	}
	if timeout <= 0 || timeout > MaxTimeout {
		return record.Producer{}, fault.Of(ErrBadTimeout, "transaction.timeout.ms must be from 1 to %d", MaxTimeout.Milliseconds())
	}
	if err := c.enter(); err != nil {
		return record.Producer{}, err
	}
	defer c.leave()
	producer, open, err := c.init(name, timeout, current)
	if open != nil {
		c.abort(open, errors.New("its name has a new holder"))
		producer, open, err = c.init(name, timeout, current)
	}
	if open != nil {
		return producer, ErrEnding
	}
	if err != nil {
		return producer, err
	}
	defer c.tidyIfDue()
	return producer, c.syncLog()
}

// init does the work of Init, unless the name has an open transaction. It then returns that.
func (c *Coordinator) init(name string, timeout time.Duration, current *record.Producer) (_ record.Producer, open *transaction, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.holders[name]
	var next holderState
	switch {
	case h == nil:
		c.makeRoomForHolder()
		h = &holder{holderState: holderState{Name: name, Producer: c.newProducer()}}
		next = c.nextState(h, Empty, false)
	case current != nil && *current != h.Producer && !h.wasJust(*current):
		return record.Producer{}, nil, ErrFenced
	case h.isEnding():
		return record.Producer{}, nil, ErrEnding
	case h.current != nil:
		return record.Producer{}, h.current, nil
	case current == nil:
		next = c.nextState(h, Empty, true)
		next.Previous = nil
	default: // A client that missed the last change of epoch is only told of it.
		next = c.nextState(h, Empty, *current == h.Producer)
	}
	next.Timeout = timeout
	if err := c.logNewWork(entry{Holder: &next}); err != nil {
		return record.Producer{}, nil, err
	}
	h.holderState = next
	c.holders[name] = h
	return next.Producer, nil, nil
}

// makeRoomForHolder forgets the tenth of the holders that have been idle for longest, if there are too many. The caller holds mu.
func (c *Coordinator) makeRoomForHolder() {
	if len(c.holders) < maxNames {
		return
	}
	var idleSince []time.Time
	for _, h := range c.holders {
		if h.current == nil {
			idleSince = append(idleSince, h.Since)
		}
	}
	if len(idleSince) > 0 {
		slices.SortFunc(idleSince, time.Time.Compare)
		c.forgetHolders(idleSince[len(idleSince)/10])
	}
}

// forgetHolders forgets the holders that have been idle since a time or longer. The caller holds mu.
func (c *Coordinator) forgetHolders(idleSince time.Time) {
	maps.DeleteFunc(c.holders, func(_ string, h *holder) bool { return h.current == nil && !h.Since.After(idleSince) })
}

// find returns the holder that a client claims to be. The caller holds mu.
func (c *Coordinator) find(who Claim) (*holder, error) {
	h := c.holders[who.Name]
	switch {
	case who.Name == "":
		return nil, fault.Of(ErrBadName, "the request has no transactional id")
	case h == nil || h.Producer.ID != who.Producer.ID && !h.wasJust(who.Producer):
		return nil, ErrUnknownProducer
	case h.Producer != who.Producer:
		return h, ErrFenced
	}
	return h, nil
}

// Check fails unless the client is the present holder of its name.
func (c *Coordinator) Check(who Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.find(who)
	return err
}

// Joining says whether a request may begin a transaction, and add partitions to it.
type Joining bool

const (
	// MayJoin is for the requests that exist for that, and for all under Kafka 4's rules.
	MayJoin Joining = true
	// MustHaveJoined is for the writes of an older client. One that comes late must not begin a transaction that nobody will end.
	MustHaveJoined Joining = false
)

// Offset is a cursor that a transaction is to move.
type Offset struct {
	Partition *partition.Partition
	Cursor    string
	To        partition.Cursor
}

// Add adds partitions to the client's transaction, and first begins one if it has none. There may be no partitions.
func (c *Coordinator) Add(who Claim, partitions ...*partition.Partition) error {
	var names []string
	for _, p := range partitions {
		names = append(names, p.Name())
	}
	_, err := c.join(who, MayJoin, names, nil)
	return err
}

// AddOffsets has the client's transaction move cursors when it commits.
func (c *Coordinator) AddOffsets(who Claim, joining Joining, offsets ...Offset) error {
	var cursors []savedCursor
	for _, offset := range offsets {
		if err := offset.Partition.CheckRoomForCursor(offset.Cursor); err != nil {
			return err
		}
		cursors = append(cursors, savedCursor{cursorKey: cursorKey{offset.Partition.Name(), offset.Cursor}, To: offset.To})
	}
	_, err := c.join(who, joining, nil, cursors)
	return err
}

// Admit returns what Partition.Produce needs to store the client's transactional batch in a partition.
func (c *Coordinator) Admit(who Claim, joining Joining, p *partition.Partition) (partition.Transaction, error) {
	t, err := c.join(who, joining, []string{p.Name()}, nil)
	if err != nil {
		return nil, err
	}
	return admitted{t}, nil
}

// admitted implements partition.Transaction for a partition that is in the transaction already.
type admitted struct{ t *transaction }

func (admitted) Join(*partition.Partition) error { return nil }
func (a admitted) Producer() record.Producer     { return a.t.producer }
func (a admitted) CheckOpen() error              { return a.t.checkOpen() }

// join adds to the client's transaction, and returns it once its beginning is on the disk.
func (c *Coordinator) join(who Claim, joining Joining, partitions []string, cursors []savedCursor) (*transaction, error) {
	if err := c.enter(); err != nil {
		return nil, err
	}
	defer c.leave()
	for _, name := range partitions {
		if err := c.checkRecovered(name); err != nil {
			return nil, err
		}
	}
	for _, cursor := range cursors {
		if err := c.checkRecovered(cursor.Partition); err != nil {
			return nil, err
		}
	}
	c.tidyIfDue()
	t, err := c.joinInMemory(who, joining, partitions, cursors)
	if err != nil || t.isBegunOnDisk.Load() {
		return t, err
	}
	if err := c.syncLog(); err != nil {
		return nil, err
	}
	t.isBegunOnDisk.Store(true)
	return t, nil
}

func (c *Coordinator) joinInMemory(who Claim, joining Joining, partitions []string, cursors []savedCursor) (*transaction, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h, err := c.find(who)
	if err != nil {
		return nil, err
	}
	t := h.current
	if t != nil {
		partitions = slices.DeleteFunc(partitions, func(name string) bool { return t.partitions[name] })
	}
	switch {
	case h.isEnding():
		return nil, ErrEnding
	case joining == MustHaveJoined && (t == nil || len(partitions) > 0):
		return nil, fault.Of(ErrWrongState, "the request belongs to no open transaction")
	case t != nil && len(partitions)+len(cursors) == 0:
		return t, nil
	case len(c.pending)+len(cursors) > maxCursors:
		return nil, fault.Of(ErrTooLarge, "open transactions may have %d offsets to commit", maxCursors)
	}
	next := h.holderState
	if t == nil {
		if err := c.checkRoomToBegin(); err != nil {
			return nil, err
		}
		next = c.nextState(h, Ongoing, false)
		next.Previous = nil // The client has its epoch, so a request with the one before can only be a stray.
	}
	if err := c.logNewWork(entry{Holder: &next, Partitions: partitions, Cursors: cursors}); err != nil {
		return nil, err
	}
	if t == nil {
		t = newTransaction(h.Name, h.Producer, next.Since)
		t.holder = h
		h.holderState, h.current = next, t
		c.makeLive(t, h.Timeout)
	}
	c.addTo(t, partitions, cursors)
	return t, nil
}

// Ending is a client's request to end its transaction.
type Ending struct {
	Commits bool
	// Bumps says that the client follows Kafka 4's rules, under which each transaction has an epoch of its own.
	// A request that comes late then cannot end the next one.
	Bumps bool
}

// End commits or aborts the client's transaction, and returns the producer id and epoch for its next one. A
// request that is sent again gets the same answer.
func (c *Coordinator) End(who Claim, how Ending) (next record.Producer, _ error) {
	if err := c.enter(); err != nil {
		return next, err
	}
	defer c.leave()
	h, t, err := c.closeFor(who, how)
	switch {
	case err != nil:
		return next, err
	case t == nil:
		err = c.syncLog()
	case how.Commits:
		err = c.commit(t, how.Bumps)
	default:
		_ = c.finish(t) // The abort stands even if its markers must wait.
	}
	c.tidyIfDue()
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, stale := c.find(who); stale != nil && !h.wasJust(who.Producer) {
		// The name has a new holder by now, whose epoch this client must not learn.
		return record.Producer{ID: who.Producer.ID, Epoch: who.Producer.Epoch + 1}, err
	}
	return h.Producer, err
}

// closeFor closes the client's open transaction. It returns none if the request has nothing left to do.
func (c *Coordinator) closeFor(who Claim, how Ending) (*holder, *transaction, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := CompleteAbort
	if how.Commits {
		wanted = CompleteCommit
	}
	h, err := c.find(who)
	isRepeat := how.Bumps && errors.Is(err, ErrFenced) && h.wasJust(who.Producer) && h.State != Empty
	switch {
	case err != nil && !isRepeat:
		return nil, nil, err
	case isRepeat && how.Commits && h.State == CompleteAbort:
		// A time-out or a stop has overtaken the commit. Clients recover from being fenced, and not from a wrong state.
		return nil, nil, ErrFenced
	case h.isEnding() && h.current.isCommitting == how.Commits:
		return nil, nil, ErrEnding
	case h.isEnding():
	case h.State == Ongoing && how.Commits:
		c.closeToCommit(h.current)
		return h, h.current, nil
	case h.State == Ongoing:
		c.closeToAbort(h.current, errors.New("its holder asked for that"), how.Bumps)
		return h, h.current, nil
	case h.State == wanted && (isRepeat || !how.Bumps):
		return h, nil, nil
	case how.Bumps && !isRepeat && !how.Commits:
		// The client cannot know whether a write of its own has begun a transaction, so it may abort at any time.
		h.holderState = c.nextState(h, CompleteAbort, true)
		c.logOrCatchUp(entry{Holder: &h.holderState})
		return h, nil, nil
	}
	return nil, nil, fault.Of(ErrWrongState, "transaction %.200q is in the state %s", who.Name, h.shownState())
}

func (h *holder) shownState() State {
	switch {
	case !h.isEnding():
		return h.State
	case h.current.isCommitting:
		return PrepareCommit
	}
	return PrepareAbort
}
