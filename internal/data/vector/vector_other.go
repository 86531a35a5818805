//go:build !amd64

package vector

const isSupported, canFold = false, false

func frameLines(_, _ []byte, _ int) (written, read, count int)      { return 0, 0, 0 }
func unframeLines(_, _ []byte, _, _ int) (written, read, count int) { return 0, 0, 0 }
func quotePrintable(_, _ []byte) (written, read int)                { return 0, 0 }
func fold(*[foldSize]byte, []byte, *[2]uint64) uint32               { return 0 }
