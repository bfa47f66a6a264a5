// Package suites keeps in go.mod what kafka-go's own tests import, so that run-suites can build
// them from this module.
package suites

import (
	_ "github.com/segmentio/kafka-go/sasl/scram"
	_ "github.com/stretchr/testify/require"
	_ "golang.org/x/net/nettest"
)
