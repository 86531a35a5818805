package tree

import "time"

const (
	ReleaseWait     = releaseWait
	ClusterWait     = clusterWait
	MaxLockedRanges = maxLockedRanges
)

// SeemToBeReleasing makes a last close look as if it had started, so that only the test can finish it.
func (f *OpenFile) SeemToBeReleasing() {
	pending := f.t.closeOrder.files[f]
	pending.startOnce.Do(func() { pending.started = time.Now() })
}
