// Cut each step of the talk into slides that fit, by measuring, and then start reveal.js.

// What a long item can be cut between: lines of code, rows of a table, entries of a list.
const PARTS = ".line, tbody > tr, :scope > ul > li, :scope > ol > li";

function overflows(page) {
  const last = page.lastElementChild;
  return last.getBoundingClientRect().bottom > page.getBoundingClientRect().bottom - 10;
}

// Take from `item` what does not fit on `page`, and return that as a new item, or null.
function cut(item, page) {
  const parts = [...item.querySelectorAll(PARTS)];
  if (parts.length < 2) return null;
  const rest = item.cloneNode(true);
  let kept = parts.length;
  while (kept > 1 && overflows(page)) parts[--kept].remove();
  if (parts[0].matches(".line")) {
    // Leave a few lines for the next slide, and break at a blank line if one is near.
    const most = Math.max(1, Math.min(kept, parts.length - 4));
    const blank = parts.slice(0, most).findLastIndex((line) => !line.textContent.trim());
    const end = blank > most / 2 ? blank + 1 : most;
    while (kept > end) parts[--kept].remove();
  }
  [...rest.querySelectorAll(PARTS)].slice(0, kept).forEach((part) => part.remove());
  const list = rest.querySelector(":scope > ol");
  if (list) list.start += kept;
  rest.classList.remove("fragment");
  rest.dataset.said = "";
  return rest;
}

// A formula cannot wrap, so one that is too wide is made smaller.
function narrow(item) {
  if (item.scrollWidth <= item.clientWidth) return;
  const size = parseFloat(getComputedStyle(item).fontSize);
  item.style.fontSize = `${Math.floor((size * item.clientWidth) / item.scrollWidth)}px`;
}

const showsSource = (item) => item.matches(".code") && item.textContent.startsWith("show_source(");
const leadsIn = (item) => showsSource(item) || item.textContent.trim().endsWith(":");

function paginate(step, bench) {
  const [heading, ...queue] = step.children;
  const pages = [];
  const turn = () => {
    const page = document.createElement("div");
    page.className = "page";
    page.append(heading.cloneNode(true));
    bench.replaceChildren(page);
    pages.push(page);
    return page;
  };
  let page = turn();
  while (queue.length) {
    const item = queue.shift();
    page.append(item);
    narrow(item);
    if (overflows(page) && page.children.length > 2) {
      const previous = item.previousElementSibling;
      const picture = previous.querySelector("img");
      const excess = item.getBoundingClientRect().bottom - page.getBoundingClientRect().bottom + 12;
      if (picture && item.matches(".paragraph") && excess < 90) {
        picture.style.height = `${picture.height - excess}px`; // keep the words beside it
      } else if (leadsIn(previous) && page.children.length > 3) {
        queue.unshift(previous, item); // they go to the next slide together
        page = turn();
        continue;
      } else if (!showsSource(previous)) {
        page = turn();
        page.append(item);
        item.classList.remove("fragment"); // the turn of the page holds it back already
      }
    }
    const rest = overflows(page) && cut(item, page);
    if (rest) {
      queue.unshift(rest);
      page = turn();
    }
  }
  return pages;
}

function slide(page) {
  const section = document.createElement("section");
  const notes = document.createElement("aside");
  notes.className = "notes";
  notes.innerHTML = [...page.children].map((item) => item.dataset.said ?? "").join("");
  // The speaker's window does not have KaTeX's styles, but it can show MathML.
  for (const formula of notes.querySelectorAll(".math")) {
    katex.render(formula.textContent, formula, { output: "mathml" });
  }
  section.append(page, notes);
  return section;
}

window.addEventListener("load", async () => {
  await Promise.all([...document.fonts].map((font) => font.load()));
  const steps = document.getElementById("steps");
  const bench = document.body.appendChild(document.createElement("div"));
  const pages = [...steps.children].flatMap((step) => paginate(step, bench));
  document.querySelector(".slides").append(...pages.map(slide));
  steps.remove();
  bench.remove();
  Reveal.initialize({
    width: 1280,
    height: 720,
    margin: 0.02,
    center: false,
    controls: false,
    hash: true,
    slideNumber: "c/t",
    transition: "none",
    scrollActivationWidth: null,
    plugins: [RevealNotes],
  });
});
