package charset

import (
	"slices"
	"testing"
)

func TestFileGivesTheSameTextInPiecesOfAnySize(t *testing.T) {
	for file, want := range map[string]string{
		"":                                    "",
		"é\n":                                 "é\n",
		"\xff\t\x80\x00":                      "\xff\t\x80\x00",
		"\xef\xbb":                            "\xef\xbb",
		"\ufeffa\n\ufeffb\xff":                "a\n\ufeffb\xff",
		"\xff\xfe":                            "",
		"\xff\xfea\x00\x3d\xd8\x00\xde\n\x00": "a😀\n",
		"\xfe\xff\x00a\x20\xac\xfe\xff\x00\n": "a€\ufeff\n",
		"\xff\xfea\x00b":                      "a\ufffd",
	} {
		if got := Decode([]byte(file)); string(got) != want {
			t.Errorf("%q gives %q, want %q", file, got, want)
		}
		for size := 1; size <= len(file); size++ {
			var d Decoder
			var got []byte
			for piece := range slices.Chunk([]byte(file), size) {
				got = append(got, d.Next(piece)...)
			}
			got = append(got, d.Rest()...)
			if string(got) != want {
				t.Errorf("%q in pieces of %d gives %q, want %q", file, size, got, want)
			}
		}
	}
}

func TestShortTextIsNotHeldBack(t *testing.T) {
	for _, piece := range []string{"5", "5\n", "é"} {
		if got := new(Decoder).Next([]byte(piece)); string(got) != piece {
			t.Errorf("%q gives %q", piece, got)
		}
	}
}

func TestSourceSizeCountsTheFilesOwnBytes(t *testing.T) {
	for _, c := range []struct {
		earlier, piece string
		want           int
	}{
		{"", "a\nb", 2},
		{"x", "a\nb", 2},
		{"", "\ufeffa\nb", 5},
		{"\xef", "\xbb\xbfa\nb", 4},
		{"", "\xff\xfea\x00\n\x00b\x00", 6},
		{"\xff\xfea", "\x00\n\x00b\x00", 3},
	} {
		var d Decoder
		d.Next([]byte(c.earlier))
		if got := d.SourceSize([]byte(c.piece), len("a\n")); got != c.want {
			t.Errorf("after %q, the first line of %q takes %d bytes, want %d", c.earlier, c.piece, got, c.want)
		}
	}
}
