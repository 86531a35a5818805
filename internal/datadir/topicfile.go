package datadir

import "encoding/json"

// TopicFile is what a topic keeps on disk. The store keeps its defaults in one too.
type TopicFile struct {
	Settings map[string]string `json:"settings"`
	// Access is by path within the topic.
	Access AccessTable `json:"access,omitempty"`
	Origin string      `json:"origin,omitempty"`
}

// Envelope encodes the file. Access is added by hand, as its entries are encoded already.
func (f TopicFile) Envelope() []byte {
	access := f.Access
	f.Access = nil
	body, _ := json.Marshal(f) // it cannot fail
	if len(access) > 0 {
		body = append(body[:len(body)-1], `,"access":`...)
		body = append(access.appendJSON(body), '}')
	}
	return append(body, checksumLine(body)...)
}
