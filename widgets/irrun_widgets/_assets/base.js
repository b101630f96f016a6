// Small helpers for every pane. A model's text enters the page only as text nodes, or in SVG that Python has escaped.

const present = (child) => child !== null && child !== undefined && child !== false && child !== "";

// `make("button.primary", { onclick }, "Go")` is a <button class="irrun-primary">. Strings become text, and absent
// children are left out. `dataset` and `style` take objects, and a name with a hyphen is set as an attribute.
export function make(description, { dataset = {}, style = {}, ...properties } = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, value);
    else if (value !== undefined) element[name] = value;
  }
  Object.assign(element.dataset, dataset);
  Object.assign(element.style, style);
  element.classList.add(...classes.map((name) => `irrun-${name}`));
  element.append(...children.filter(present));
  return element;
}

// As `make`, for SVG, with attributes in place of properties.
export function makeSvg(description, attributes = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.classList.add(...classes.map((name) => `irrun-${name}`));
  element.append(...children.filter(present));
  return element;
}

// As `replaceChildren`, leaving out absent children.
export function fill(element, ...children) {
  element.replaceChildren(...children.filter(present));
}

// The children for a sentence that Python gave as plain text and code, by turns.
export function sentence(parts) {
  return parts.map((text, at) => (at % 2 ? make("code.quoted", {}, text) : text));
}

export function sentences(all) {
  return make("ul.sentences", {}, ...all.map((parts) => make("li", {}, ...sentence(parts))));
}

// One of a few choices, given as `{ value: label }`. `.choose(value)` marks one without calling `onchange`.
export function segmented(choices, onchange) {
  const buttons = Object.entries(choices).map(([value, label]) =>
    make("button", { value, onclick: () => (element.choose(value), onchange(value)) }, label));
  const element = make("div.segmented", { role: "group" }, ...buttons);
  element.choose = (value) => buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === String(value)));
  return element;
}

export function copyButton(label, getText) {
  const button = make("button", {}, label);
  button.onclick = async () => {
    const text = await getText();
    if (text === undefined) return;
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      const area = make("textarea", { value: text, style: { position: "fixed", opacity: 0 } }); // An insecure page has no clipboard.
      button.after(area);
      area.select();
      const copied = document.execCommand("copy");
      area.remove();
      if (!copied) return void (button.textContent = "Cannot copy here");
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  };
  return button;
}

// A list of which only the rows in view are in the page. `drawRow(index)` gives an element `rowHeight` px high.
// Call `paint` when the rows' content or the list's size has changed.
export function virtualList(rowHeight, drawRow) {
  const body = make("div");
  const element = make("div.scroll", { onscroll: paint, style: { overflowAnchor: "none" } }, body);
  let count = 0;

  function paint() {
    const first = Math.max(0, Math.min(count, Math.floor(element.scrollTop / rowHeight)) - 8);
    const last = Math.min(count, first + Math.ceil(element.clientHeight / rowHeight) + 17);
    Object.assign(body.style, { height: `${count * rowHeight}px`, paddingTop: `${first * rowHeight}px` });
    body.replaceChildren(...Array.from({ length: last - first }, (_, offset) => drawRow(first + offset)));
  }

  // Not `scrollIntoView`, which would also scroll the notebook.
  function reveal(index) {
    const [top, room] = [index * rowHeight, element.clientHeight - rowHeight];
    if (top < element.scrollTop || top > element.scrollTop + room) element.scrollTop = top - rowHeight * Math.floor(room / 2 / rowHeight);
    paint();
  }

  return { element, paint, reveal, setCount: (rows) => ((count = rows), paint()) };
}
