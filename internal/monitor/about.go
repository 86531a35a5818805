package monitor

// About describes a running daemon. The commands of other releases read it too.
type About struct {
	PID       int    `json:"pid"`
	Data      string `json:"data"`
	WorkerPID int    `json:"worker,omitempty"` // The key does not end in "pid", because scripts grep for that.
	Version   string `json:"version,omitempty"`
	Restarts  int    `json:"restarts"`
	Listen    string `json:"listen,omitempty"`
	// TakesFlags says that a reload can change the daemon's flags.
	TakesFlags bool `json:"takes_flags,omitempty"`
}
