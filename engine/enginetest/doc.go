// Package enginetest is what the tests of the engine's packages share. They import it with a dot.
//
// A [Rig] is a store in a temporary directory, with the one partition events/0 and a fake clock. A
// test appends to it, stops or kills it, edits its files, starts it again and reads it back. A
// [BrokerRig] does the same on a copy of a log directory that Kafka wrote, and knows which records
// Kafka itself read from there.
//
// The package imports the whole engine, so only an external test package, such as partition_test,
// can use it.
package enginetest
