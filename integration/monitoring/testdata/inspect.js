// An expression whose value lists what is wrong with the page as it is shown now.
(() => {
  const faults = new Set();
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.add(`the page is ${root.scrollWidth} wide in a window of ${root.clientWidth}`);
  if (!/^.+ · Klamm$/.test(document.title)) faults.add(`its title is ${document.title}`);
  if (document.querySelectorAll("h1").length !== 1) faults.add("it has not exactly one h1");

  for (const field of document.querySelectorAll("input:not([type=hidden]), select, textarea")) {
    if (!field.labels.length && !field.ariaLabel) faults.add(`the field ${field.name} has no label`);
  }

  // A canvas blends the colours, in whatever notation they come. The ratio is that of WCAG 2, level AA.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
  };
  const luminance = () => {
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const paintBehind = (element) => {
    if (element.parentElement) paintBehind(element.parentElement);
    paint(getComputedStyle(element).backgroundColor);
  };
  for (const element of document.querySelectorAll("body *:not(svg *, :disabled)")) {
    const text = [...element.childNodes].find((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!text || !element.checkVisibility()) continue;
    paintBehind(element);
    const behind = luminance();
    paint(getComputedStyle(element).color);
    const ratio = Math.max(behind / luminance(), luminance() / behind);
    if (ratio < 4.5) faults.add(`${element.nodeName}.${element.className} has a contrast of ${ratio.toFixed(1)}`);
  }
  return [...faults].join("; ");
})()
