package consume

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// deadLetters returns the records as lines of jsonl, which keeps every byte of them, with the headers that say why they are there.
func (r *heldRun) deadLetters(dead []suspect) (*io.SectionReader, error) {
	var lines []byte
	for _, s := range dead {
		letter, found, err := readRecord(r.whole.dir, s.offset)
		if err != nil {
			return nil, err
		}
		if !found { // Compaction has removed it.
			continue
		}
		add := func(key string, value any) {
			letter.Headers = append(letter.Headers, record.Header{Key: []byte("topicfs." + key), Value: fmt.Append(nil, value)})
		}
		add("topic", r.opts.Topic)
		add("partition", filepath.Base(r.whole.dir))
		add("offset", s.offset)
		add("cursor", r.opts.Cursor)
		add("error", s.failure)
		if s.failure.exit != noExit {
			add("exit", s.failure.exit)
		}
		lines = format.JSONL.Render(lines, &letter)
	}
	return io.NewSectionReader(bytes.NewReader(lines), 0, int64(len(lines))), nil
}

func readRecord(dir string, offset int64) (r record.Record, found bool, _ error) {
	line, err := os.ReadFile(runRange{dir, offset, offset + 1}.streamPath(format.JSONL))
	if err != nil || len(line) == 0 {
		return r, false, err
	}
	err = format.JSONL.Parse(bytes.TrimSuffix(line, []byte{'\n'}), &r, new([]byte))
	return r, true, err
}
