"""The other libraries' side of bench_peers.py, called as their own docs show."""

import io
from unittest import mock

import numpy as np
import torch
import torchvision
from skimage.segmentation import quickshift
from torch import nn

import xaibench
from captum import attr

BATCHES = (1, 4)


class Peer:
    """Each method takes images and our maps of them, and gives pairs: its result, and ours."""

    def __init__(self, name, network, timed):
        self.name, self.module, self.fitting = name, network.module, network.preprocessing
        for layer in self.module.modules():
            layer.inplace = False  # which Captum's hooks need
        self.normalise = torchvision.transforms.Normalize(self.fitting.mean, self.fitting.std)
        self.net = nn.Sequential(self.normalise, self.module).eval().requires_grad_(False)
        images = torch.rand(max(BATCHES), 3, *self.fitting.size)

        def fastest(work):
            return min(BATCHES, key=lambda n: min(timed(work, images[:n])[0] for _ in "ab") / n)

        self.batch = fastest(self.net)
        self.gradient_batch = fastest(lambda x: attr.Saliency(self.net).attribute(x, 0))

    def in_batches(self, method, images, ours, batch=None):
        size, targets = batch or self.gradient_batch, torch.tensor([one.target for one in ours])
        parts = zip(images.split(size), targets.split(size), strict=True)
        maps = torch.cat([method(x.clone(), y.tolist()).detach() for x, y in parts])
        return [(theirs, one.values) for theirs, one in zip(maps, ours, strict=True)]

    def layer(self, ours):
        return self.module.get_submodule(ours[0].details["layer"])

    def captum_grad_cam(self, images, ours):
        """With frozen weights, so that autograd records only what follows the layer."""
        layer = self.layer(ours)
        method = attr.LayerGradCam(self.net, layer)

        def cam(x, y):
            coarse = method.attribute(x, y, relu_attributions=True)
            return attr.LayerAttribution.interpolate(coarse, x.shape[2:], "bilinear")

        with layer.register_forward_hook(lambda _, __, output: output.requires_grad_()):
            return self.in_batches(cam, images, ours, self.batch)

    def pytorch_grad_cam(self, images, ours):
        from pytorch_grad_cam import GradCAM
        from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

        def cam(x, y):
            return torch.from_numpy(method(x, list(map(ClassifierOutputTarget, y))))

        def scaled(values):
            return (values - values.min()) / (values.max() - values.min() + 1e-12)

        with GradCAM(self.net.requires_grad_(), [self.layer(ours)]) as method:
            pairs = self.in_batches(cam, images, ours)
        self.net.requires_grad_(False).zero_grad()
        return [(theirs, scaled(values)) for theirs, values in pairs]

    def captum_gradient(self, images, ours):
        method = attr.Saliency(self.net)
        return self.in_batches(lambda x, y: method.attribute(x, y, abs=False), images, ours)

    def captum_six(self, files, ours):
        """It reads, predicts and saves too. Captum has one CAM, which is called for all four."""
        images = torch.stack([self.fitting.fit(xaibench.read_photo(file)).image for file in files])
        for batch in images.split(self.batch):
            self.net(batch)
        results = [
            self.captum_gradient(images, ours),
            self.in_batches(attr.InputXGradient(self.net).attribute, images, ours),
            *(self.captum_grad_cam(images, ours) for _ in range(4)),
        ]
        for pairs in results:
            np.save(io.BytesIO(), np.stack([theirs for theirs, _ in pairs]))
        return results[0]

    def captum_guided_backprop(self, images, ours):
        return self.in_batches(attr.GuidedBackprop(self.net).attribute, images, ours)

    def captum_deconvnet(self, images, ours):
        return self.in_batches(attr.Deconvolution(self.net).attribute, images, ours)

    def captum_deeplift(self, images, ours):
        """Its rule for overlapping pools differs from ours."""
        method = attr.DeepLift(self.net)
        return self.in_batches(lambda x, y: method.attribute(x, 0.0, y), images, ours)

    def zennit_lrp(self, images, ours):
        """For ResNets, as torchvision has them: zennit canonizes no others."""
        from zennit.torchvision import ResNetCanonizer

        from zennit import attribution, composites

        if not hasattr(self, "twin"):
            self.twin = torchvision.models.get_model(self.name.partition(".")[0]).eval()
            self.twin.requires_grad_(False).load_state_dict(self.module.state_dict())

        def relevance(x, y):
            return method(self.normalise(x), lambda logits: logits.detach() * torch.eye(1000)[y])[1]

        composite = composites.EpsilonPlusFlat(canonizers=[ResNetCanonizer()])
        with attribution.Gradient(self.twin, composite) as method:
            return self.in_batches(relevance, images, ours, 1)

    def captum_occlusion(self, images, ours):
        return list(map(self._occlusion, images, ours))

    def _occlusion(self, image, ours):
        seen, target = [], ours.target

        def log_probabilities(images):
            seen.append((self.net(images).double().softmax(1) + 1e-8).log())
            return seen[-1]

        cover = image.mean((1, 2), keepdim=True).expand_as(image)[None]
        attr.Occlusion(log_probabilities).attribute(
            image[None], (3, 32, 32), (3, 16, 16), cover, target, perturbations_per_eval=self.batch
        )
        values = torch.cat(seen)[:, target]
        # Captum lets a last window hang over the edge, where ours is flush: compare the others.
        rows, columns = ((length - 32) // 16 + 1 for length in image.shape[1:])
        grid = (values[0] - values[1:]).clamp(min=0).view(ours.details["grid"].shape[::-1]).T
        return grid[:rows, :columns], ours.details["grid"][:rows, :columns]

    def lime(self, images, ours):
        return list(map(self._lime, images, ours))

    def _lime(self, image, ours):
        from lime import lime_image

        kept, pixels = ours.details["kept"], image.permute(1, 2, 0).numpy()
        explainer = lime_image.LimeImageExplainer(feature_selection="none")
        explainer.random_state = mock.Mock(randint=lambda *_: kept.long().numpy().ravel())

        def probabilities(batch):
            images = torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous()
            return self.net(images).double().softmax(1).numpy()

        with mock.patch.object(lime_image, "tqdm", iter):
            made = explainer.explain_instance(
                pixels, probabilities, (ours.target,), pixels.mean((0, 1), np.float64), None,
                num_samples=len(kept), batch_size=self.batch, random_seed=0,
                segmentation_fn=lambda x: quickshift(x.astype(float), 0.01, 2, 10),
            )  # fmt: skip
        weights = [weight for _, weight in sorted(made.local_exp[ours.target])]
        return torch.tensor(weights), ours.details["coefficients"]

    def captum_integrated_gradients(self, images, ours):
        method, rest = (
            attr.IntegratedGradients(self.net),
            (50, "riemann_right", self.gradient_batch),
        )
        return self.in_batches(
            lambda x, y: method.attribute(x, 0.0, y, None, *rest), images, ours, 1
        )

    def plain_curves(self, images, ours):
        return list(map(self._curves, images, ours))

    def _curves(self, image, ours):
        ranks = ours.values.flatten().argsort(descending=True).argsort().view_as(image[0])
        limits = (torch.arange(51) * ranks.numel() / 50).round().view(-1, 1, 1, 1)
        areas = []
        for shown in (ranks >= limits, ranks < limits):
            logits = torch.cat([self.net(image * part) for part in shown.split(self.batch)])
            areas.append(torch.trapezoid(logits.double().softmax(1)[:, ours.target], dx=1 / 50))
        return torch.stack(areas), torch.tensor(
            [ours.details[n] for n in ("deletion", "insertion")]
        )
