package vector

import "golang.org/x/sys/cpu"

var isSupported = cpu.X86.HasAVX2 && cpu.X86.HasBMI1

//go:noescape
func frameLines(dst, lines []byte, index int) (written, read, count int)

//go:noescape
func unframeLines(dst, records []byte, index, end int) (written, read, count int)

//go:noescape
func quotePrintable(dst, text []byte) (written, read int)

//go:noescape
func prefetch(memory []byte)
