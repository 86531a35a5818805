package format

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestDecimalsAreAsStrconvWritesThem(t *testing.T) {
	numbers, random := []int64{math.MinInt64, -1, math.MaxInt64}, rand.New(rand.NewPCG(1, 2))
	for n := range int64(10000) { // each half of a word is divided by itself
		numbers = append(numbers, n, n*10001, random.Int64()>>random.IntN(63))
	}
	for power := int64(1); power < 1e18; power *= 10 {
		numbers = append(numbers, power-1, power, power+1)
	}
	for _, n := range numbers {
		if got := string(appendDecimal([]byte("x"), n)); got != "x"+strconv.FormatInt(n, 10) {
			t.Fatalf("%d is written as %q", n, got)
		}
	}
}
