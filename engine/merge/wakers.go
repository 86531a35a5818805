package merge

import "strings"

// fewWakers has a channel for each list of topics that somebody waits for. Waking forgets the channel, so nobody
// has to say that they have stopped waiting. The zero value is ready to use, under its owner's lock.
type fewWakers struct {
	changed map[string]chan struct{}   // The key is a list, with commas between its topics.
	listsOf map[string]map[string]bool // It has the lists that each topic is in.
	ended   bool
}

// next returns a channel that is closed when one of the topics is woken.
func (w *fewWakers) next(topics []string) <-chan struct{} {
	list := strings.Join(topics, ",")
	if changed := w.changed[list]; changed != nil {
		return changed
	}
	changed := make(chan struct{})
	if w.ended {
		close(changed)
		return changed
	}
	if w.changed == nil {
		w.changed = map[string]chan struct{}{}
		w.listsOf = map[string]map[string]bool{}
	}
	w.changed[list] = changed
	for _, topic := range topics {
		if w.listsOf[topic] == nil {
			w.listsOf[topic] = map[string]bool{}
		}
		w.listsOf[topic][list] = true
	}
	return changed
}

func (w *fewWakers) wake(topic string) {
	for list := range w.listsOf[topic] {
		if changed := w.changed[list]; changed != nil {
			close(changed)
			delete(w.changed, list)
		}
	}
	delete(w.listsOf, topic)
}

func (w *fewWakers) end() {
	for topic := range w.listsOf {
		w.wake(topic)
	}
	w.ended = true
}
