//go:build !failpoints

package failpoint

// Reach does nothing in an ordinary build.
func Reach[S string | []byte](Point, S) {}

// IsSet reports false in an ordinary build.
func IsSet(Point) bool { return false }
