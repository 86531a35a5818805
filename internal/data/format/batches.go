package format

// Batches shows Kafka's stored batches as they are. It renders nothing, so it
// needs no position index.
var Batches = register(&Format{Name: "batches"})
