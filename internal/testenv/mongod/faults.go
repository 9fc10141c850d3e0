package mongod

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Pause freezes the server with its connections open.
func (s *Server) Pause() error { return freeze(s.process) }

// Resume ends a Pause.
func (s *Server) Resume() error { return thaw(s.process) }

// StepDown makes the server a secondary for a second, and returns once it is primary again.
func (s *Server) StepDown(ctx context.Context) error {
	if _, err := s.admin(ctx, bson.D{{Key: "replSetStepDown", Value: 1}, {Key: "force", Value: true}}); err != nil {
		return fmt.Errorf("stepping down: %w", err)
	}
	return s.awaitPrimary(ctx)
}

// Fault describes MongoDB's failCommand fail point.
type Fault struct {
	// Commands are the names of the commands that fail, such as "insert".
	Commands []string `bson:"failCommands"`
	// Times is how many of them fail. Zero means all, until ClearFault.
	Times int `bson:"-"`
	// AppName and Namespace ("database.collection") narrow the fault if they are set.
	AppName   string `bson:"appName,omitempty"`
	Namespace string `bson:"namespace,omitempty"`

	Code            int      `bson:"errorCode,omitempty"`
	Labels          []string `bson:"errorLabels,omitempty"`
	CloseConnection bool     `bson:"closeConnection,omitempty"`
	// WriteConcernCode lets the write happen, and adds a write concern error to its reply.
	WriteConcernCode int `bson:"-"`
	// BlockMillis holds each command for that long first.
	BlockMillis int `bson:"blockTimeMS,omitempty"`
}

// Fail turns the fault on. A server has one at a time.
func (s *Server) Fail(ctx context.Context, fault Fault) error {
	data := struct {
		Fault             `bson:",inline"`
		Block             bool   `bson:"blockConnection,omitempty"`
		WriteConcernError bson.M `bson:"writeConcernError,omitempty"`
	}{Fault: fault, Block: fault.BlockMillis > 0}
	if fault.WriteConcernCode != 0 {
		data.WriteConcernError = bson.M{"code": fault.WriteConcernCode, "errmsg": "injected write concern error"}
	}
	mode := bson.E{Key: "mode", Value: "alwaysOn"}
	if fault.Times > 0 {
		mode.Value = bson.M{"times": fault.Times}
	}
	return s.failCommand(ctx, mode, bson.E{Key: "data", Value: data})
}

// ClearFault turns the fault off.
func (s *Server) ClearFault(ctx context.Context) error {
	return s.failCommand(ctx, bson.E{Key: "mode", Value: "off"})
}

// FaultsStruck returns how many commands have met a fault since the server started.
func (s *Server) FaultsStruck(ctx context.Context) (int, error) {
	const failPoint = "failpoint.failCommand"
	reply, err := s.admin(ctx, bson.D{{Key: "getParameter", Value: 1}, {Key: failPoint, Value: 1}})
	if err != nil {
		return 0, err
	}
	return int(reply.Lookup(failPoint, "timesEntered").AsInt64()), nil
}

func (s *Server) failCommand(ctx context.Context, settings ...bson.E) error {
	_, err := s.admin(ctx, append(bson.D{{Key: "configureFailPoint", Value: "failCommand"}}, settings...))
	return err
}
