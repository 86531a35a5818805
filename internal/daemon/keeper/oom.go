package keeper

import (
	"fmt"
	"os"
	"syscall"
)

// exempt is the adjustment of a process that the kernel never kills for lack of memory.
const exempt = "-1000"

func oomAdjustmentOf(process any) string { return fmt.Sprintf("/proc/%v/oom_score_adj", process) }

// escapeOOMKiller exempts this process from the OOM killer, if it has the privilege. The keeper's death
// would cut off every open file, and would free little memory.
func (k *Keeper) escapeOOMKiller() {
	former, err := os.ReadFile(oomAdjustmentOf("self"))
	if err == nil && os.WriteFile(oomAdjustmentOf("self"), []byte(exempt), 0) == nil {
		k.ChildrensOOMAdjustment = string(former)
	}
}

// startChild starts a worker or a helper, which does not inherit the keeper's exemption.
func (k *Keeper) startChild(path string, args []string, attributes *syscall.ProcAttr) (pid int, err error) {
	pid, err = syscall.ForkExec(path, args, attributes)
	if err == nil && k.ChildrensOOMAdjustment != "" {
		// Raising it needs no privilege, so this fails only if the child has gone.
		_ = os.WriteFile(oomAdjustmentOf(pid), []byte(k.ChildrensOOMAdjustment), 0)
	}
	return pid, err
}
