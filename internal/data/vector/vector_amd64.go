package vector

import "golang.org/x/sys/cpu"

var (
	isSupported = cpu.X86.HasAVX2 && cpu.X86.HasBMI1
	canFold     = cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ
)

//go:noescape
func frameLines(dst, lines []byte, index int) (written, read, count int)

//go:noescape
func unframeLines(dst, records []byte, index, end int) (written, read, count int)

//go:noescape
func quotePrintable(dst, text []byte) (written, read int)

//go:noescape
func fold(state *[foldSize]byte, p []byte, factors *[2]uint64) uint32
