package protocol

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// WithMongo makes a runner of a job that uses MongoDB's driver. The database has answered before the job begins.
func WithMongo(job func(context.Context, Task, *mongo.Database) (Result, error)) Runner {
	return func(ctx context.Context, task Task) (Result, error) {
		// A retryable write costs the server a second write for each document, which would flatter spanbeam.
		client, err := mongo.Connect(options.Client().ApplyURI(task.MongoURI).SetRetryWrites(false))
		if err != nil {
			return Result{}, err
		}
		defer func() { _ = client.Disconnect(ctx) }()
		if err := client.Ping(ctx, nil); err != nil {
			return Result{}, err
		}
		return job(ctx, task, client.Database(task.MongoDB))
	}
}
