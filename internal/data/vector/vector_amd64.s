#include "go_asm.h"
#include "textflag.h"

// Throughout, SI is where to read and R9 the end of the input. DI is where to write and R8 the end of dst.

// A line is copied 64 bytes at a time, and its framing takes 10 at most. So this much must lie beyond it.
#define SLACK 74

// FILL sets each byte of the vector y, whose low half is x, to c.
#define FILL(c, x, y) \
	MOVL         $c, AX \
	VMOVD        AX, x  \
	VPBROADCASTB x, y

// PUT_VARINT writes v, which is below 8192, at DI, and moves DI past it. It uses DX and R11.
// From 64 on, the bits above the sixth move to a second byte, and the first gets its top bit.
#define PUT_VARINT(v) \
	MOVQ    v, DX        \
	ANDQ    $-64, DX     \
	ADDQ    v, DX        \
	ADDQ    DX, DX       \
	LEAQ    128(DX), R11 \
	CMPQ    v, $64       \
	CMOVQCC R11, DX      \
	MOVW    DX, (DI)     \
	SBBQ    $-2, DI

// GET_VARINT reads a varint at BX into v, and moves BX past it. It jumps to done if that is negative or has
// more than two bytes. It uses DX, and defines the label short.
#define GET_VARINT(v, short) \
	MOVBLZX (BX), v    \
	INCQ    BX         \
	TESTB   $0x80, v   \
	JZ      short      \
	MOVBLSX (BX), DX   \
	INCQ    BX         \
	SHLL    $7, DX     \
	JS      done       \
	LEAQ    -128(v)(DX*1), v \
short:                     \
	SHRQ    $1, v      \
	JCS     done

// PREFETCH_DST is PREFETCHW 2048(DI)(AX*1), which Go's assembler lacks. Another core has often read dst last,
// and each store would wait for it.
#define PREFETCH_DST BYTE $0x0f; BYTE $0x0d; BYTE $0x8c; BYTE $0x07; LONG $2048

// COPY copies CX bytes from the address in from to DI, and up to 64 more. It uses AX, and defines the label more.
#define COPY(from, more) \
	XORL    AX, AX             \
more:                              \
	PREFETCH_DST               \
	VMOVDQU (from)(AX*1), Y0   \
	VMOVDQU 32(from)(AX*1), Y1 \
	VMOVDQU Y0, (DI)(AX*1)     \
	VMOVDQU Y1, 32(DI)(AX*1)   \
	ADDQ    $64, AX            \
	CMPQ    AX, CX             \
	JB      more

// FOLD moves z on by a block, with the factors in Z4, and adds the 64 bytes at a distance from SI. It uses Z5.
#define FOLD(distance, z) \
	PREFETCHT0 (distance+2048)(SI) \
	VPCLMULQDQ $0x00, Z4, z, Z5    \
	VPCLMULQDQ $0x11, Z4, z, z     \
	VPTERNLOGD $0x96, distance(SI), Z5, z

// func frameLines(dst, lines []byte, index int) (written, read, count int)
TEXT ·frameLines(SB), NOSPLIT, $0-80
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), R8
	ADDQ DI, R8
	MOVQ lines_base+24(FP), SI
	MOVQ lines_len+32(FP), R9
	ADDQ SI, R9
	MOVQ index+48(FP), R10
	FILL(0x0a, X2, Y2)

line:
	CMPQ R10, $const_ShortLimit
	JAE  done
	MOVQ SI, BX

search:
	ADDQ      $64, BX
	CMPQ      BX, R9
	JA        done
	VPCMPEQB  -64(BX), Y2, Y0
	VPCMPEQB  -32(BX), Y2, Y1
	VPMOVMSKB Y0, AX
	VPMOVMSKB Y1, DX
	SHLQ      $32, DX
	ORQ       DX, AX
	JZ        search

	// CX becomes the line's length. The copy reads no further than the search has.
	TZCNTQ AX, AX
	LEAQ   -64(BX)(AX*1), CX
	SUBQ   SI, CX
	CMPQ   CX, $const_ShortLimit
	JAE    done
	LEAQ   SLACK(DI)(CX*1), AX
	CMPQ   AX, R8
	JA     done

	// The record's length counts the line, six fields of a byte, and a second byte for each that is 64 or more.
	LEAQ 6(CX), AX
	CMPQ R10, $64
	SBBQ $-1, AX
	CMPQ CX, $64
	SBBQ $-1, AX
	PUT_VARINT(AX)
	MOVW $0, (DI)          // attributes and time delta
	ADDQ $2, DI
	PUT_VARINT(R10)
	MOVB $1, (DI)          // a null key
	INCQ DI
	PUT_VARINT(CX)
	COPY(SI, copy)
	MOVB $0, (DI)(CX*1)    // no headers
	LEAQ 1(DI)(CX*1), DI
	LEAQ 1(SI)(CX*1), SI
	INCQ R10
	JMP  line

done:
	VZEROUPPER
	SUBQ dst_base+0(FP), DI
	SUBQ lines_base+24(FP), SI
	SUBQ index+48(FP), R10
	MOVQ DI, written+56(FP)
	MOVQ SI, read+64(FP)
	MOVQ R10, count+72(FP)
	RET

// func unframeLines(dst, records []byte, index, end int) (written, read, count int)
TEXT ·unframeLines(SB), NOSPLIT, $0-88
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), R8
	ADDQ DI, R8
	MOVQ records_base+24(FP), SI
	MOVQ records_len+32(FP), R9
	ADDQ SI, R9
	MOVQ index+48(FP), R10

record:
	CMPQ R10, end+56(FP)
	JGE  done
	LEAQ SLACK(SI), AX
	CMPQ AX, R9
	JA   done

	// BX goes through the fields, and R12 becomes the record's end.
	MOVQ SI, BX
	GET_VARINT(R12, shortLength)
	ADDQ BX, R12
	LEAQ SLACK(R12), AX
	CMPQ AX, R9
	JA   done

	// Pass over the attributes, and a time delta of up to six bytes.
	LEAQ 7(BX), AX
	INCQ BX

time:
	CMPQ  BX, AX
	JAE   done
	INCQ  BX
	TESTB $0x80, -1(BX)
	JNZ   time

	GET_VARINT(CX, shortDelta)
	CMPQ CX, R10
	JNE  done
	CMPB (BX), $1          // a null key
	JNE  done
	INCQ BX
	GET_VARINT(CX, shortValue)
	LEAQ 1(BX)(CX*1), AX
	CMPQ AX, R12
	JNE  done
	CMPB -1(R12), $0       // no headers
	JNE  done
	LEAQ SLACK(DI)(CX*1), AX
	CMPQ AX, R8
	JA   done

	COPY(BX, copy)
	MOVB $0x0a, (DI)(CX*1)
	LEAQ 1(DI)(CX*1), DI
	MOVQ R12, SI
	INCQ R10
	JMP  record

done:
	VZEROUPPER
	SUBQ dst_base+0(FP), DI
	SUBQ records_base+24(FP), SI
	SUBQ index+48(FP), R10
	MOVQ DI, written+64(FP)
	MOVQ SI, read+72(FP)
	MOVQ R10, count+80(FP)
	RET

// func quotePrintable(dst, text []byte) (written, read int)
TEXT ·quotePrintable(SB), NOSPLIT, $0-64
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), R8
	ADDQ DI, R8
	MOVQ text_base+24(FP), SI
	MOVQ text_len+32(FP), R9
	ADDQ SI, R9
	FILL(0x20, X3, Y3)
	FILL(0x22, X4, Y4)
	FILL(0x5c, X5, Y5)

block:
	LEAQ 33(DI), AX
	CMPQ AX, R8
	JA   done
	MOVQ R9, CX
	SUBQ SI, CX
	JZ   done
	XORL BX, BX
	CMPQ CX, $32
	JAE  load

	// The last block reaches past the text, which is safe within a page. A bit in BX marks the text's end.
	MOVL SI, AX
	ANDL $4095, AX
	CMPL AX, $(4096-32)
	JA   done
	BTSL CX, BX

load:
	// As signed numbers, both control bytes and those beyond ASCII are less than a space.
	VMOVDQU   (SI), Y0
	VMOVDQU   Y0, (DI)
	VPCMPGTB  Y0, Y3, Y1
	VPCMPEQB  Y0, Y4, Y2
	VPCMPEQB  Y0, Y5, Y0
	VPOR      Y1, Y2, Y1
	VPOR      Y1, Y0, Y0
	VPMOVMSKB Y0, AX
	ORL       BX, AX
	JNZ       stop
	ADDQ      $32, SI
	ADDQ      $32, DI
	JMP       block

stop:
	TZCNTL  AX, AX
	ADDQ    AX, SI
	ADDQ    AX, DI
	CMPQ    SI, R9
	JEQ     done
	MOVBLSX (SI), AX
	CMPL    AX, $0x20
	JLT     done
	MOVB    $0x5c, (DI)
	MOVB    AX, 1(DI)
	ADDQ    $2, DI
	INCQ    SI
	JMP     block

done:
	VZEROUPPER
	SUBQ dst_base+0(FP), DI
	SUBQ text_base+24(FP), SI
	MOVQ DI, written+48(FP)
	MOVQ SI, read+56(FP)
	RET

// func fold(state *[foldSize]byte, p []byte, factors *[2]uint64) uint32
//
// It folds each block of p into state, so that state keeps the CRC of all that has been read.
TEXT ·fold(SB), NOSPLIT, $0-44
	MOVQ            state+0(FP), DI
	MOVQ            p_base+8(FP), SI
	MOVQ            p_len+16(FP), R9
	ADDQ            SI, R9
	MOVQ            factors+32(FP), AX
	VBROADCASTI32X4 (AX), Z4
	VMOVDQU64       (DI), Z0
	VMOVDQU64       64(DI), Z1
	VMOVDQU64       128(DI), Z2
	VMOVDQU64       192(DI), Z3

block:
	FOLD(0, Z0)
	FOLD(64, Z1)
	FOLD(128, Z2)
	FOLD(192, Z3)
	ADDQ $const_foldSize, SI
	CMPQ SI, R9
	JB   block

	VMOVDQU64 Z0, (DI)
	VMOVDQU64 Z1, 64(DI)
	VMOVDQU64 Z2, 128(DI)
	VMOVDQU64 Z3, 192(DI)
	VZEROUPPER
	XORL      AX, AX
	XORL      BX, BX

word:
	CRC32Q (DI)(BX*1), AX
	ADDQ   $8, BX
	CMPQ   BX, $const_foldSize
	JB     word
	NOTL   AX
	MOVL   AX, ret+40(FP)
	RET
