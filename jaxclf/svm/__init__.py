"""Support vector machines: kernel and linear, for classes, targets and novelties."""

from jaxclf.svm.crammer_singer import crammer_singer_loss, fit_crammer_singer
from jaxclf.svm.kernel import fit, margin
from jaxclf.svm.linear import fit_linear, linear_loss
from jaxclf.svm.linear_regression import fit_linear_regression
from jaxclf.svm.model import KernelModel
from jaxclf.svm.nu import fit_nu
from jaxclf.svm.one_class import fit_one_class
from jaxclf.svm.primal import kernel_loss
from jaxclf.svm.regression import fit_nu_regression, fit_regression

__all__ = [
    "KernelModel",
    "crammer_singer_loss",
    "fit",
    "fit_crammer_singer",
    "fit_linear",
    "fit_linear_regression",
    "fit_nu",
    "fit_nu_regression",
    "fit_one_class",
    "fit_regression",
    "kernel_loss",
    "linear_loss",
    "margin",
]
