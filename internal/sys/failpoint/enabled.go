//go:build failpoints

package failpoint

import "os"

var planted = parse(os.Getenv(Variable))

// Reach runs the actions of the faults that are planted at a point, for any subject or for this one.
func Reach[S string | []byte](point Point, subject S) { planted.reach(point, string(subject)) }

// IsSet reports whether a fault is planted at a point. The caller then acts the fault out itself.
func IsSet(point Point) bool { return len(planted[point]) > 0 }
