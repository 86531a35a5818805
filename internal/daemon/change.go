package daemon

import (
	"encoding/base64"
	"errors"

	"github.com/klauspost/compress/zstd"

	"topicfs/internal/sys/handover"
)

// Change is what a reload asks of a daemon's flags. The daemon may be of another release than the command.
type Change struct {
	// Flags names those that are to get their value from Values. The others stay as they are.
	Flags  []string `cbor:"flags,omitempty"`
	Values Config   `cbor:"values,omitempty"`
}

const (
	// maxChangeWord keeps a reload command within one request of the kernel's.
	maxChangeWord = 512 << 10
	maxChange     = 8 << 20
)

// encode returns the change as one word, for the reload command in .daemon. That word holds the secrets of
// --client-config, so no message may quote it. It is compressed, since a directory of certificates is large.
func (c Change) encode() (string, error) {
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return "", err
	}
	plain := handover.Encode(c)
	word := base64.StdEncoding.EncodeToString(compressor.EncodeAll(plain, nil))
	if len(plain) > maxChange || len(word) > maxChangeWord {
		return "", errors.New("--client-config and the files that it names are too large for a reload; name only the certificates that the cluster needs")
	}
	return word, nil
}

// decodeChange takes an empty word to mean no change.
func decodeChange(word string) (c Change, err error) {
	if word == "" {
		return c, nil
	}
	decompressor, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxChange))
	if err != nil {
		return c, err
	}
	defer decompressor.Close()
	bytes, err := base64.StdEncoding.DecodeString(word)
	if err == nil {
		bytes, err = decompressor.DecodeAll(bytes, nil)
	}
	if err != nil || handover.Decode(bytes, &c) != nil {
		return c, errors.New("the daemon cannot read the flags that it was sent; give them to the `topicfs reload` of its own release or a later one")
	}
	return c, nil
}
