package mongod

import (
	"context"
	"fmt"
	"path/filepath"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

const configSet = "config"

// Cluster is a sharded cluster on loopback: a mongos, a config server and shards, at first of one member each.
type Cluster struct {
	router  *Server
	members []*Server // the config server, then the shards
}

// StartCluster returns a cluster that takes writes. It uses the mongos that is beside mongod.
func StartCluster(ctx context.Context, shards int) (*Cluster, error) {
	binary, err := Find(ctx, nil)
	if err != nil {
		return nil, err
	}
	c := &Cluster{members: make([]*Server, 1+shards)}
	if err := c.start(ctx, binary); err != nil {
		c.Stop()
		return nil, fmt.Errorf("starting a sharded cluster: %w", err)
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, binary string) (err error) {
	var starting errgroup.Group
	for i := range c.members {
		set, role := fmt.Sprintf("shard%d", i), "--shardsvr"
		if i == 0 {
			set, role = configSet, "--configsvr"
		}
		starting.Go(func() (err error) {
			c.members[i], err = start(ctx, Server{binary: binary, set: set, args: []string{role}})
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	mongos := Server{
		binary: filepath.Join(filepath.Dir(binary), "mongos"), args: []string{"--configdb", c.members[0].seed()},
	}
	if c.router, err = start(ctx, mongos); err != nil {
		return err
	}
	for _, shard := range c.members[1:] {
		if _, err := c.router.admin(ctx, bson.D{{Key: "addShard", Value: shard.seed()}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) seed() string { return s.set + "/" + s.Addr() }

// URI returns the connection string.
func (c *Cluster) URI() string { return "mongodb://" + c.router.Addr() + "/" }

// Shard shards "database.collection" on a hash of one field.
func (c *Cluster) Shard(ctx context.Context, namespace, field string) error {
	_, err := c.router.admin(ctx, bson.D{
		{Key: "shardCollection", Value: namespace},
		{Key: "key", Value: bson.M{field: "hashed"}},
	})
	return err
}

// Stop ends every server and removes its data.
func (c *Cluster) Stop() {
	for _, s := range append([]*Server{c.router}, c.members...) {
		if s != nil {
			s.Stop()
		}
	}
}
