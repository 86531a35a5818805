// Package group is the coordinator of Kafka's consumer groups. It knows who the members are and which of them
// has which partition. It knows nothing of connections, and the broker keeps the offsets.
//
// A group runs one of two protocols:
//
//   - Under the classic protocol (classic.go) every member joins again for each generation. One of them, the
//     leader, then hands out the partitions, in bytes that the coordinator only passes on.
//   - Under the consumer protocol (consumer.go) the coordinator works out a target for each member (target.go,
//     assignors.go). Each member moves towards its target at its own heartbeats.
//
// A group with members of both kinds runs the consumer protocol, and mixed.go translates for the classic ones.
//
// These always hold:
//
//   - Under the consumer protocol a partition has at most one owner. It gets another only when the first has
//     said that it let go, or is no longer a member.
//   - A group claims its cursors' name in backend.Commons for as long as it has members.
//   - Each change is saved for the next worker before any member hears of it, so a restart costs no rebalance.
//   - A request costs what its own member does. Only a step of the whole group, such as a new generation or a
//     new target, goes through all the members.
//
// An error that is a bare code of Kafka's is part of the protocol. Any other has a cause that the user should see.
//
// Coordinator.mu guards everything. The store's list of topics, the handover store and backend.Commons are used under it.
package group
