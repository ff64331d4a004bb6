package group

import "github.com/tailpost/tailpost/internal/wire"

// A Name is that of one group of one stream.
type Name struct{ Stream, Group string }

// A group keeps these keys beside its stream.

func membersKey(stream, group string) string  { return wire.GroupKey(stream, "members", group) }
func reportsKey(stream, group string) string  { return wire.GroupKey(stream, "reports", group) }
func rateKey(stream, group string) string     { return wire.GroupKey(stream, "rate", group) }
func waitKey(stream, group string) string     { return wire.GroupKey(stream, "wait", group) }
func recoveryKey(stream, group string) string { return wire.GroupKey(stream, "recovery", group) }

// It keeps these beside each shard.

func triesKey(shardKey, group string) string  { return wire.GroupKey(shardKey, "tries", group) }
func ownersKey(shardKey, group string) string { return wire.GroupKey(shardKey, "owners", group) }

func checkpointKey(shardKey, group string) string {
	return wire.GroupKey(shardKey, "checkpoint", group)
}

// Keys lists what a group's consumers keep beside a stream and its shards. It leaves out the shared wait, which
// expires by itself.
func Keys(stream string, shardKeys []string, group string) []string {
	keys := []string{
		membersKey(stream, group),
		rateKey(stream, group),
		reportsKey(stream, group),
		recoveryKey(stream, group),
		recordShardsKey(stream, group),
	}
	for _, shardKey := range shardKeys {
		keys = append(keys,
			triesKey(shardKey, group),
			ownersKey(shardKey, group),
			wire.UnfinishedKey(shardKey, group),
			checkpointKey(shardKey, group),
			RecordKey(shardKey, group))
	}
	return keys
}
