//! Streams, events and graphs.

use std::ffi::{c_int, c_uint};
use std::time::Instant;

use super::{Out, Status, answer, call};
use crate::error::{Code, ensure};
use crate::runtime::CURRENT_DEVICE;
use crate::stream::{Capture, Event, Graph, Stream};

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamCreateWithFlags(stream: Out<usize>, _flags: c_uint) -> Status {
    answer(stream, |runtime| {
        Ok(runtime.streams.add(Stream { device: CURRENT_DEVICE.get(), capture: None }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamDestroy(stream: usize) -> Status {
    call(|runtime| runtime.streams.remove(stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamSynchronize(stream: usize) -> Status {
    call(|runtime| runtime.stream(stream)?.refuse_in_capture("synchronising"))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamWaitEvent(stream: usize, event: usize, _flags: c_uint) -> Status {
    call(|runtime| {
        runtime.events.get(event)?;
        runtime.stream(stream)?.refuse_in_capture("waiting for an event")
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventCreate(event: Out<usize>) -> Status {
    answer(event, |runtime| Ok(runtime.events.add(Event { recorded: None })))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventDestroy(event: usize) -> Status {
    call(|runtime| runtime.events.remove(event))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventRecord(event: usize, stream: usize) -> Status {
    call(|runtime| {
        runtime.stream(stream)?.refuse_in_capture("recording an event")?;
        runtime.events.get_mut(event)?.recorded = Some(Instant::now());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventQuery(event: usize) -> Status {
    hipEventSynchronize(event)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventSynchronize(event: usize) -> Status {
    call(|runtime| runtime.events.get(event).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipEventElapsedTime(milliseconds: Out<f32>, start: usize, end: usize) -> Status {
    answer(milliseconds, |runtime| {
        match (runtime.events.get(start)?.recorded, runtime.events.get(end)?.recorded) {
            (Some(start), Some(end)) => Ok((end - start).as_secs_f32() * 1e3),
            _ => Err(Code::InvalidHandle.because("an event was never recorded")),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamIsCapturing(stream: usize, status: Out<c_int>) -> Status {
    answer(status, |runtime| Ok(runtime.stream(stream)?.capture.is_some().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamBeginCapture(stream: usize, _mode: c_int) -> Status {
    call(|runtime| {
        ensure!(stream != 0, StreamCaptureUnsupported, "the default stream cannot be captured");
        let capture = &mut runtime.stream(stream)?.capture;
        ensure!(capture.is_none(), IllegalState, "the stream is being captured already");
        *capture = Some(Capture::default());
        Ok(())
    })
}

/// No capture here disturbs another thread, whatever the mode.
#[unsafe(no_mangle)]
pub extern "C" fn hipThreadExchangeStreamCaptureMode(_mode: &mut c_int) -> Status {
    call(|_| Ok(()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamEndCapture(stream: usize, graph: Out<usize>) -> Status {
    answer(graph, |runtime| match runtime.stream(stream)?.capture.take() {
        Some(Capture { commands, spoiled_by: None }) => Ok(runtime.graphs.add(Graph { commands })),
        Some(Capture { spoiled_by: Some(action), .. }) => {
            Err(Code::StreamCaptureInvalidated.because(format!("{action} spoiled the capture")))
        }
        None => Err(Code::IllegalState.because("the stream is not being captured")),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphInstantiateWithFlags(
    executable: Out<usize>,
    graph: usize,
    _flags: u64,
) -> Status {
    answer(executable, |runtime| {
        Ok(runtime.executable_graphs.add(runtime.graphs.get(graph)?.clone()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphLaunch(executable: usize, stream: usize) -> Status {
    call(|runtime| {
        let commands = runtime.executable_graphs.get(executable)?.commands.clone();
        commands.into_iter().try_for_each(|command| runtime.submit(stream, command))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphDestroy(graph: usize) -> Status {
    call(|runtime| runtime.graphs.remove(graph))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGraphExecDestroy(executable: usize) -> Status {
    call(|runtime| runtime.executable_graphs.remove(executable))
}
