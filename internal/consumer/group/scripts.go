package group

import (
	"embed"

	"github.com/tailpost/tailpost/internal/redisrun"
	"github.com/tailpost/tailpost/internal/window"
)

//go:embed *.lua
var luaFiles embed.FS

// Each file says what its script takes and returns.
var (
	acquireScript   = sessionScript("acquire.lua")
	isTakenScript   = sessionScript("is_taken.lua")
	stepScript      = sessionScript("step.lua")
	fetchScript     = sessionScript("fetch.lua")
	saveTriesScript = sessionScript("save_tries.lua")
	touchScript     = sessionScript("touch.lua")
	frontierScript  = sessionScript("frontier.lua")
	releaseScript   = sessionScript("release.lua")

	heartbeatScript   = scriptWithHelpers("heartbeat.lua")
	publishScript     = scriptWithHelpers("publish.lua")
	readReportsScript = scriptWithHelpers("read_reports.lua")
	reserveScript     = scriptWithHelpers("reserve.lua")
	repairLockScript  = scriptWithHelpers("repair_lock.lua")
	shareWaitScript   = scriptWithHelpers("share_wait.lua")

	pollScript           = redisrun.NewScript(readLua("poll.lua"))
	readRecoveryScript   = redisrun.NewScript(readLua("read_recovery.lua"))
	liftStopScript       = redisrun.NewScript(readLua("lift_stop.lua"))
	stopScript           = redisrun.NewScript(readLua("stop.lua"))
	noteRecoveryScript   = redisrun.NewScript(readLua("note_recovery.lua"))
	relabelScript        = redisrun.NewScript(readLua("relabel.lua"))
	readCheckpointScript = redisrun.NewScript(readLua("read_checkpoint.lua"))
	countPendingScript   = redisrun.NewScript(readLua("count_pending.lua"))
	replaceReportScript  = redisrun.NewScript(readLua("replace_report.lua"))
)

// sessionScript prepares a script that is called with Session.call.
func sessionScript(file string) *redisrun.Script {
	return redisrun.NewScript(redisrun.Helpers + window.ForeignLua + readLua("session.lua") + readLua(file))
}

func scriptWithHelpers(file string) *redisrun.Script {
	return redisrun.NewScript(redisrun.Helpers + readLua(file))
}

func readLua(file string) string {
	source, err := luaFiles.ReadFile(file)
	if err != nil {
		panic(err) // a misspelled name, which stops every program and test as it starts
	}
	return string(source)
}
