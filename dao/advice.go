package dao

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// advise adds the way out to an error that matches ErrDenied. grants are what a database role needs for the request.
func (c Config) advise(err error, grants string) error {
	if !errors.Is(err, ErrDenied) || status.Code(err) != codes.PermissionDenied || c.DatabaseRole == "" {
		return err
	}
	return fmt.Errorf("%w: run %s", err, grants)
}
