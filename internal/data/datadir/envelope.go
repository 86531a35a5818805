package datadir

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"topicfs/internal/sys/vfs"
)

// An envelope is how the store keeps each small file of its own: a line of
// JSON, then a line with that line's CRC-32C.

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errGarbled = errors.New("it does not match its checksum")
)

func checksumLine(body []byte) []byte {
	return fmt.Appendf(nil, "\n%08x\n", crc32.Checksum(body, castagnoli))
}

// Envelope encodes v, padded with spaces to at least size bytes.
func Envelope(v any, size int) []byte {
	body, err := json.Marshal(v)
	if err != nil {
		panic(err) // Only plain structs come here, and those always encode.
	}
	body = append(body, bytes.Repeat([]byte{' '}, max(0, size-len(body)-len(checksumLine(nil))))...)
	return append(body, checksumLine(body)...)
}

// ReadEnvelope decodes a file into v.
func ReadEnvelope(fsys vfs.FS, path string, v any) error {
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return err
	}
	if rest, isSound := cutEnvelope(data, v); !isSound || len(rest) > 0 {
		return fmt.Errorf("%s: %w", path, errGarbled)
	}
	return nil
}

// cutEnvelope decodes the envelope that data starts with into v, and returns what follows it.
func cutEnvelope(data []byte, v any) (rest []byte, isSound bool) {
	body, _, _ := bytes.Cut(data, []byte{'\n'})
	rest, isSound = bytes.CutPrefix(data[len(body):], checksumLine(body))
	return rest, isSound && json.Unmarshal(body, v) == nil
}

// ReadEnvelopes decodes a run of envelopes, and skips what is garbled. It returns where the last sound one
// ends, and whether it has skipped anything before that.
func ReadEnvelopes[T any](r io.Reader, visit func(T)) (end int64, hasHoles bool, _ error) {
	lines := bufio.NewReader(r)
	var body []byte
	for position := int64(0); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return end, hasHoles, nil
		} else if err != nil {
			return end, hasHoles, err
		}
		position += int64(len(line))
		var v T
		if text := bytes.TrimSuffix(body, []byte{'\n'}); bytes.Equal(line, checksumLine(text)[1:]) && json.Unmarshal(text, &v) == nil {
			hasHoles = hasHoles || position-int64(len(body)+len(line)) != end
			end = position
			visit(v)
		}
		body = line
	}
}

// IsLost reports whether err means that a file is missing or garbled. After any other
// error, a later read may still succeed.
func IsLost(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errGarbled) }
