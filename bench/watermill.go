package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
)

// Large batches, a payload that Postgres need not parse, pgx, a short poll and no timer for each message.
var watermillSchema = sql.DefaultPostgreSQLSchema{SubscribeBatchSize: 10_000, GeneratePayloadType: func(string) string { return "BYTEA" }}

func runWatermill(ctx context.Context, databaseURL, redisURL string) {
	quiet := watermill.NopLogger{}
	from := must(sql.NewSubscriber(sql.BeginnerFromPgx(must(pgxpool.New(ctx, databaseURL))), sql.SubscriberConfig{
		SchemaAdapter: watermillSchema, OffsetsAdapter: sql.DefaultPostgreSQLOffsetsAdapter{}, InitializeSchema: true,
		PollInterval: 5 * time.Millisecond, AckDeadline: new(time.Duration),
	}, quiet))
	to := must(redisstream.NewPublisher(redisstream.PublisherConfig{Client: redis.NewClient(must(redis.ParseURL(redisURL)))}, quiet))
	check(must(forwarder.NewForwarder(from, to, quiet, forwarder.Config{})).Run(ctx))
}

func publish(to message.Publisher, events int) {
	const atOnce = 1000
	for left := events; left > 0; left -= atOnce {
		messages := make([]*message.Message, min(left, atOnce))
		for i := range messages {
			messages[i] = message.NewMessage(watermill.NewUUID(), []byte(payload))
		}
		check(to.Publish("s0", messages...))
	}
}

func fillWatermill(d database, events int) {
	config := sql.PublisherConfig{SchemaAdapter: watermillSchema, AutoInitializeSchema: true}
	table := must(sql.NewPublisher(sql.BeginnerFromPgx(d.Pool), config, nil))
	publish(forwarder.NewPublisher(table, forwarder.PublisherConfig{}), events)
}

// watermill has one subscriber, since that is how it keeps order.
func (d database) watermill(ctx context.Context, done func(int)) {
	client := redis.NewClient(&redis.Options{Addr: d.b.server.Addr()})
	defer client.Close()
	config := redisstream.SubscriberConfig{Client: client, ConsumerGroup: "billing", OldestId: "0"}
	subscriber := must(redisstream.NewSubscriber(config, nil))
	for m := range must(subscriber.Subscribe(ctx, "s0")) {
		d.applyByHand(m.UUID)
		m.Ack()
		done(1)
	}
}
