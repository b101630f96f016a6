// `job` runs once at a time, and once more if it was asked for meanwhile. Unlike a `latest` call, which any view of
// the widget can displace, this always ends with an answer.
export function serially(job) {
  let running = false, due = false;
  return async () => {
    due = true;
    if (running) return;
    running = true;
    try {
      while (due) {
        due = false;
        await job();
      }
    } finally {
      running = false;
    }
  };
}
