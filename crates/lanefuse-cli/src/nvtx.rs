//! Each `tracing` span as an NVTX range, which Nsight Systems shows above the kernels.

use tracing::Subscriber;
use tracing::span::Id;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

/// It sees all spans, whatever level of events is shown.
pub fn ranges<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Ranges.with_filter(filter_fn(|metadata| metadata.is_span()))
}

struct Ranges;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Ranges {
    fn on_enter(&self, id: &Id, context: Context<S>) {
        nvtx::range_push!("{}", context.metadata(id).map_or("", |span| span.name()));
    }

    fn on_exit(&self, _: &Id, _: Context<S>) {
        nvtx::range_pop!();
    }
}
