package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
)

func TestRecoveryFromAnUnknownStopNamesTheReasonAndTheRisk(t *testing.T) {
	plan := action.GroupRecovery{Group: "billing", Recovery: status.Recovery{Stopped: "from a later release"}}
	described := describeRecovery(plan)
	require.Contains(t, described, `"from a later release"`)
	require.Contains(t, described, "may repeat or miss events")
}
