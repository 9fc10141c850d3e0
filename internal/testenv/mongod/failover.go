package mongod

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

// ReplicatedShard is a shard of three members, which outlives any one of them.
type ReplicatedShard struct {
	Name    string
	members [3]*Server
}

// AddReplicatedShard adds such a shard, which stops with the cluster.
func (c *Cluster) AddReplicatedShard(ctx context.Context) (*ReplicatedShard, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("the shard did not start in time"))
	defer cancel()
	r := &ReplicatedShard{Name: fmt.Sprint("shard", len(c.members))}
	var starting errgroup.Group
	for i := range r.members {
		starting.Go(func() (err error) {
			member := Server{binary: c.members[0].binary, set: r.Name, args: []string{"--shardsvr"}, hasPeers: true}
			r.members[i], err = start(ctx, member)
			return err
		})
	}
	err := starting.Wait()
	if c.members = append(c.members, r.members[:]...); err != nil {
		return nil, err
	}
	var members bson.A
	for i, member := range r.members {
		members = append(members, bson.M{"_id": i, "host": member.Addr()})
	}
	// By default a lost primary is missed only after ten seconds.
	config := bson.M{"_id": r.Name, "members": members, "settings": bson.M{
		"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500,
	}}
	if _, err := r.members[0].admin(ctx, bson.D{{Key: "replSetInitiate", Value: config}}); err != nil {
		return nil, fmt.Errorf("starting the replica set: %w", err)
	}
	primary, err := r.awaitPrimary(ctx, nil)
	if err == nil {
		_, err = c.router.admin(ctx, bson.D{{Key: "addShard", Value: primary.seed()}})
	}
	return r, err
}

// FailOver kills the primary, waits until another member is elected, and starts the first again.
func (r *ReplicatedShard) FailOver(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("the shard elected no primary in time"))
	defer cancel()
	old, err := r.awaitPrimary(ctx, nil)
	if err != nil {
		return err
	}
	old.Kill()
	if _, err := r.awaitPrimary(ctx, old); err != nil {
		return err
	}
	return old.Restart(ctx)
}

// awaitPrimary waits until every member but the one that is down has its data, and one of them takes writes.
func (r *ReplicatedShard) awaitPrimary(ctx context.Context, down *Server) (primary *Server, err error) {
	err = poll(ctx, func() (bool, error) {
		primary = nil
		for _, member := range r.members {
			if member == down {
				continue
			}
			hello, err := member.probe(ctx)
			if isPrimary, _ := hello.Lookup("isWritablePrimary").BooleanOK(); isPrimary {
				primary = member
			} else if isSecondary, _ := hello.Lookup("secondary").BooleanOK(); !isSecondary {
				return false, err
			}
		}
		return primary != nil, nil
	})
	return primary, err
}
