package streamtest

import (
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const largestSessionBatch = 100

// DropSessions forgets every session, as Spanner does with old ones. Open queries go on.
func (s *Server) DropSessions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.roles)
}

func (v *service) CreateSession(
	_ context.Context, request *spannerpb.CreateSessionRequest,
) (*spannerpb.Session, error) {
	return v.server.createSession(request.GetDatabase(), request.GetSession())
}

func (v *service) BatchCreateSessions(
	_ context.Context, request *spannerpb.BatchCreateSessionsRequest,
) (*spannerpb.BatchCreateSessionsResponse, error) {
	response := &spannerpb.BatchCreateSessionsResponse{}
	for range min(request.GetSessionCount(), largestSessionBatch) {
		session, err := v.server.createSession(request.GetDatabase(), request.GetSessionTemplate())
		if err != nil {
			return nil, err
		}
		response.Session = append(response.Session, session)
	}
	return response, nil
}

func (v *service) DeleteSession(_ context.Context, request *spannerpb.DeleteSessionRequest) (*emptypb.Empty, error) {
	v.server.mu.Lock()
	defer v.server.mu.Unlock()
	delete(v.server.roles, request.GetName())
	return &emptypb.Empty{}, nil
}

func (s *Server) createSession(path string, template *spannerpb.Session) (*spannerpb.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.outageUntil) {
		return nil, errOutage
	}
	if path != database {
		return nil, notFound("Database", "google.spanner.admin.database.v1", path)
	}
	if err := s.schema.checkRole(template.GetCreatorRole()); err != nil {
		return nil, err
	}
	s.sessions++
	name := fmt.Sprintf("%s/sessions/%d", database, s.sessions)
	s.roles[name] = template.GetCreatorRole()
	return &spannerpb.Session{
		Name: name, CreateTime: timestamppb.New(s.clock.now().time()),
		Multiplexed: template.GetMultiplexed(), CreatorRole: template.GetCreatorRole(),
	}, nil
}

// admit decides whether a call on this session is served.
func (s *Server) admit(session string) error {
	if time.Now().Before(s.outageUntil) {
		return errOutage
	}
	if _, known := s.roles[session]; !known {
		return notFound("Session", "google.spanner.v1", session)
	}
	return nil
}

// notFound carries the detail by which Google's clients tell what is missing.
func notFound(kind, protoPackage, name string) error {
	detailed, err := status.Newf(codes.NotFound, "%s not found: %s", kind, name).WithDetails(
		&errdetails.ResourceInfo{ResourceType: "type.googleapis.com/" + protoPackage + "." + kind, ResourceName: name})
	if err != nil {
		return err
	}
	return detailed.Err()
}
