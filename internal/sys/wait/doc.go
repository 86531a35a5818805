// Package wait has two ways to wait that package sync lacks. Both rest on channels, so a waiter can give
// up when its request is interrupted.
//
// A [Semaphore] is a lock for work that can take long. A [Waker] tells any number of goroutines that
// something has changed, like a sync.Cond that can be used in a select.
//
// A Waker calls nothing while it holds its own lock, so it may be used under any other.
package wait
