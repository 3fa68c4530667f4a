package e2b

// The messages of the service process.Process. Calls whose messages have the same fields share one.
type (
	processConfig struct {
		Cmd  string            `json:"cmd,omitempty" protobuf:"bytes,1,opt,name=cmd,proto3"`
		Args []string          `json:"args,omitempty" protobuf:"bytes,2,rep,name=args"`
		Envs map[string]string `json:"envs,omitempty" protobuf:"bytes,3,rep,name=envs" protobuf_key:"bytes,1,opt,name=key" protobuf_val:"bytes,2,opt,name=value"`
		Cwd  string            `json:"cwd,omitempty" protobuf:"bytes,4,opt,name=cwd,proto3"`
	}
	terminalSize struct {
		Cols uint32 `json:"cols,omitempty" protobuf:"varint,1,opt,name=cols,proto3"`
		Rows uint32 `json:"rows,omitempty" protobuf:"varint,2,opt,name=rows,proto3"`
	}
	terminal struct {
		Size *terminalSize `json:"size,omitempty" protobuf:"bytes,1,opt,name=size"`
	}
	selector struct {
		Pid uint32 `json:"pid,omitempty" protobuf:"varint,1,opt,name=pid,proto3"`
		Tag string `json:"tag,omitempty" protobuf:"bytes,2,opt,name=tag,proto3"`
	}
	startRequest struct {
		message
		Process *processConfig `json:"process,omitempty" protobuf:"bytes,1,opt,name=process"`
		Pty     *terminal      `json:"pty,omitempty" protobuf:"bytes,2,opt,name=pty"`
		Tag     string         `json:"tag,omitempty" protobuf:"bytes,3,opt,name=tag,proto3"`
		Stdin   *bool          `json:"stdin,omitempty" protobuf:"varint,4,opt,name=stdin"`
	}
	selectRequest struct {
		message
		Process *selector `json:"process,omitempty" protobuf:"bytes,1,opt,name=process"`
	}
	updateRequest struct {
		message
		Process *selector `json:"process,omitempty" protobuf:"bytes,1,opt,name=process"`
		Pty     *terminal `json:"pty,omitempty" protobuf:"bytes,2,opt,name=pty"`
	}
	signalRequest struct {
		message
		Process *selector `json:"process,omitempty" protobuf:"bytes,1,opt,name=process"`
		Signal  signal    `json:"signal,omitempty" protobuf:"varint,2,opt,name=signal,proto3"`
	}
	input struct {
		Stdin []byte `json:"stdin,omitempty" protobuf:"bytes,1,opt,name=stdin,proto3"`
		Pty   []byte `json:"pty,omitempty" protobuf:"bytes,2,opt,name=pty,proto3"`
	}
	inputRequest struct {
		message
		Process *selector `json:"process,omitempty" protobuf:"bytes,1,opt,name=process"`
		Input   *input    `json:"input,omitempty" protobuf:"bytes,2,opt,name=input"`
	}
	streamInputRequest struct {
		message
		Start *selectRequest `json:"start,omitempty" protobuf:"bytes,1,opt,name=start"`
		Data  *inputRequest  `json:"data,omitempty" protobuf:"bytes,2,opt,name=data"`
	}
	processInfo struct {
		Config *processConfig `json:"config,omitempty" protobuf:"bytes,1,opt,name=config"`
		Pid    uint32         `json:"pid,omitempty" protobuf:"varint,2,opt,name=pid,proto3"`
		Tag    string         `json:"tag,omitempty" protobuf:"bytes,3,opt,name=tag,proto3"`
	}
	processList struct {
		message
		Processes []*processInfo `json:"processes,omitempty" protobuf:"bytes,1,rep,name=processes"`
	}
	startEvent struct {
		Pid uint32 `json:"pid,omitempty" protobuf:"varint,1,opt,name=pid,proto3"`
	}
	dataEvent struct {
		Stdout []byte `json:"stdout,omitempty" protobuf:"bytes,1,opt,name=stdout,proto3"`
		Stderr []byte `json:"stderr,omitempty" protobuf:"bytes,2,opt,name=stderr,proto3"`
		Pty    []byte `json:"pty,omitempty" protobuf:"bytes,3,opt,name=pty,proto3"`
	}
	endEvent struct {
		ExitCode int32  `json:"exitCode,omitempty" protobuf:"zigzag32,1,opt,name=exitCode,proto3"`
		Exited   bool   `json:"exited,omitempty" protobuf:"varint,2,opt,name=exited,proto3"`
		Status   string `json:"status,omitempty" protobuf:"bytes,3,opt,name=status,proto3"`
		Error    string `json:"error,omitempty" protobuf:"bytes,4,opt,name=error,proto3"`
	}
	processEvent struct {
		Start     *startEvent `json:"start,omitempty" protobuf:"bytes,1,opt,name=start"`
		Data      *dataEvent  `json:"data,omitempty" protobuf:"bytes,2,opt,name=data"`
		End       *endEvent   `json:"end,omitempty" protobuf:"bytes,3,opt,name=end"`
		Keepalive *empty      `json:"keepalive,omitempty" protobuf:"bytes,4,opt,name=keepalive"`
	}
	processResponse struct {
		message
		Event *processEvent `json:"event,omitempty" protobuf:"bytes,1,opt,name=event"`
	}
)

// The messages of the service filesystem.Filesystem, likewise.
type (
	pathRequest struct {
		message
		Path string `json:"path,omitempty" protobuf:"bytes,1,opt,name=path,proto3"`
	}
	moveRequest struct {
		message
		Source      string `json:"source,omitempty" protobuf:"bytes,1,opt,name=source,proto3"`
		Destination string `json:"destination,omitempty" protobuf:"bytes,2,opt,name=destination,proto3"`
	}
	listRequest struct {
		message
		Path  string `json:"path,omitempty" protobuf:"bytes,1,opt,name=path,proto3"`
		Depth uint32 `json:"depth,omitempty" protobuf:"varint,2,opt,name=depth,proto3"`
	}
	entryInfo struct {
		Name          string     `json:"name,omitempty" protobuf:"bytes,1,opt,name=name,proto3"`
		Type          int32      `json:"type,omitempty" protobuf:"varint,2,opt,name=type,proto3"`
		Path          string     `json:"path,omitempty" protobuf:"bytes,3,opt,name=path,proto3"`
		Size          int64      `json:"size,omitempty" protobuf:"varint,4,opt,name=size,proto3"`
		Mode          uint32     `json:"mode,omitempty" protobuf:"varint,5,opt,name=mode,proto3"`
		Permissions   string     `json:"permissions,omitempty" protobuf:"bytes,6,opt,name=permissions,proto3"`
		Owner         string     `json:"owner,omitempty" protobuf:"bytes,7,opt,name=owner,proto3"`
		Group         string     `json:"group,omitempty" protobuf:"bytes,8,opt,name=group,proto3"`
		ModifiedTime  *timestamp `json:"modifiedTime,omitempty" protobuf:"bytes,9,opt,name=modifiedTime"`
		SymlinkTarget string     `json:"symlinkTarget,omitempty" protobuf:"bytes,10,opt,name=symlinkTarget,proto3"`
	}
	entryResponse struct {
		message
		Entry *entryInfo `json:"entry,omitempty" protobuf:"bytes,1,opt,name=entry"`
	}
	entryList struct {
		message
		Entries []*entryInfo `json:"entries,omitempty" protobuf:"bytes,1,rep,name=entries"`
	}
	watchRequest struct {
		message
		Path      string `json:"path,omitempty" protobuf:"bytes,1,opt,name=path,proto3"`
		Recursive bool   `json:"recursive,omitempty" protobuf:"varint,2,opt,name=recursive,proto3"`
	}
	fileEvent struct {
		Name string `json:"name,omitempty" protobuf:"bytes,1,opt,name=name,proto3"`
		Type int32  `json:"type,omitempty" protobuf:"varint,2,opt,name=type,proto3"`
	}
	watchResponse struct {
		message
		Start      *empty     `json:"start,omitempty" protobuf:"bytes,1,opt,name=start"`
		Filesystem *fileEvent `json:"filesystem,omitempty" protobuf:"bytes,2,opt,name=filesystem"`
		Keepalive  *empty     `json:"keepalive,omitempty" protobuf:"bytes,3,opt,name=keepalive"`
	}
	watcherID struct {
		message
		ID string `json:"watcherId,omitempty" protobuf:"bytes,1,opt,name=watcherId,proto3"`
	}
	eventList struct {
		message
		Events []*fileEvent `json:"events,omitempty" protobuf:"bytes,1,rep,name=events"`
	}
)
